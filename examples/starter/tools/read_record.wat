;; read_record {"id"}: prints one record of the collection "records". It needs fs.read.
;; $argument, $text, $make_room, $print and $fail are in prelude.wat.

(import "anchorite" "store_get" (func $store_get (param i32 i32 i32 i32) (result i32)))
(import "anchorite" "answer_read" (func $answer_read (param i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))

(memory (export "memory") 1 33)

(data (i32.const 128) "records")
(data (i32.const 144) "there is no record with the id \"")

(func (export "_start")
  (local $id i32) (local $status i32) (local $length i32)
  (local.set $id (call $argument))
  (local.set $status
    (call $store_get (i32.const 128) (i32.const 7) (global.get $text) (local.get $id)))
  (if (i32.eq (local.get $status) (i32.const -1))
    (then
      (call $print (i32.const 2) (i32.const 144) (i32.const 32))
      (call $print (i32.const 2) (global.get $text) (local.get $id))
      (call $fail (i32.const 175) (i32.const 1))))
  ;; The answer is the record, or the reason for a failure. Reading none of it gives its length.
  (local.set $length (call $answer_read (i32.const 0) (i32.const 0)))
  (call $make_room (local.get $length))
  (drop (call $answer_read (global.get $text) (local.get $length)))
  (if (i32.lt_s (local.get $status) (i32.const 0))
    (then (call $fail (global.get $text) (local.get $length))))
  (call $print (i32.const 1) (global.get $text) (local.get $length)))

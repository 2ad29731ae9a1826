;; post_note {"text"}: stores the text in the collection "notes" under a random key, and prints the
;; key. It needs fs.write.rev. $argument, $text, $make_room, $print and $fail are in prelude.wat.

(import "anchorite" "store_put" (func $store_put (param i32 i32 i32 i32 i32 i32) (result i32)))
(import "anchorite" "answer_read" (func $answer_read (param i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "random_get" (func $random_get (param i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))

(memory (export "memory") 1 33)

(data (i32.const 128) "notes")
(data (i32.const 144) "0123456789abcdef")
(data (i32.const 160) "there is no collection \"notes\"")
;; The key's 32 digits follow this text, at 204.
(data (i32.const 192) "Posted note ")

(func (export "_start")
  (local $digit i32) (local $status i32) (local $length i32)
  (drop (call $random_get (i32.const 204) (i32.const 32)))
  (loop $digits
    (i32.store8 offset=204 (local.get $digit)
      (i32.load8_u offset=144 (i32.and (i32.load8_u offset=204 (local.get $digit)) (i32.const 15))))
    (br_if $digits
      (i32.lt_u (local.tee $digit (i32.add (local.get $digit) (i32.const 1))) (i32.const 32))))
  ;; If the gate refuses the write, the call ends here and the agent is told why.
  (local.set $status
    (call $store_put
      (i32.const 128) (i32.const 5)
      (i32.const 204) (i32.const 32)
      (global.get $text) (call $argument)))
  (if (i32.eq (local.get $status) (i32.const -1))
    (then (call $fail (i32.const 160) (i32.const 30))))
  (if (i32.eq (local.get $status) (i32.const -2))
    (then
      (local.set $length (call $answer_read (i32.const 0) (i32.const 0)))
      (call $make_room (local.get $length))
      (call $fail (global.get $text) (call $answer_read (global.get $text) (local.get $length)))))
  (call $print (i32.const 1) (i32.const 192) (i32.const 44)))

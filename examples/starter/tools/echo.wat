;; echo {"text"}: prints the text. It imports nothing from "anchorite", so it can have no effect.
;; $argument, $text and $print are in prelude.wat.

(import "wasi_snapshot_preview1" "fd_read" (func $fd_read (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "fd_write" (func $fd_write (param i32 i32 i32 i32) (result i32)))
(import "wasi_snapshot_preview1" "proc_exit" (func $proc_exit (param i32)))

(memory (export "memory") 1 33)

(func (export "_start")
  (call $print (i32.const 1) (global.get $text) (call $argument)))

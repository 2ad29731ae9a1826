;; What the starter tools share: reading one string argument, printing, and failing.
;;
;; A tool is assembled as "(module", the tool's file, this file, ")". Wasm wants every import before
;; any definition, so the tool's file declares the memory and the imports, among them the three that
;; are used here: $fd_read, $fd_write and $proc_exit.
;;
;; Memory: 0-15 describes a buffer to WASI, 16-127 is this file's text, 128-1023 is the tool's own,
;; and from 1024 come the arguments. Those are at most 2 MiB, so 33 pages always do.

(global $text i32 (i32.const 1024))
;; The next byte of the arguments to look at, and their end.
(global $at (mut i32) (i32.const 1024))
(global $end (mut i32) (i32.const 1024))

(data (i32.const 16) "the arguments must be a JSON object with one string")

;; Decodes the value in {"name": "value"} to $text, and returns its length.
;; The gateway has checked the arguments against the tool's schema before the tool starts.
(func $argument (result i32)
  (call $read_input)
  (drop (call $next_string))
  (call $next_string))

;; Writes to standard output (1) or standard error (2). The sandbox never writes only a part.
(func $print (param $stream i32) (param $from i32) (param $length i32)
  (i32.store (i32.const 0) (local.get $from))
  (i32.store (i32.const 4) (local.get $length))
  (drop (call $fd_write (local.get $stream) (i32.const 0) (i32.const 1) (i32.const 8))))

;; Ends the call with a message for the agent.
(func $fail (param $from i32) (param $length i32)
  (call $print (i32.const 2) (local.get $from) (local.get $length))
  (call $proc_exit (i32.const 1)))

;; Grows the memory until $length bytes fit at $text.
(func $make_room (param $length i32)
  (local $pages i32)
  (local.set $pages
    (i32.sub
      (i32.shr_u (i32.add (i32.add (global.get $text) (local.get $length)) (i32.const 0xffff))
                 (i32.const 16))
      (memory.size)))
  (if (i32.gt_s (local.get $pages) (i32.const 0))
    (then (if (i32.lt_s (memory.grow (local.get $pages)) (i32.const 0)) (then unreachable)))))

;; Reads all of standard input to $text, and puts a quote after it to stop every search.
(func $read_input
  (local $room i32)
  (loop $more
    ;; The last 16 bytes stay free, because searches load eight at a time.
    (local.set $room
      (i32.sub (i32.shl (memory.size) (i32.const 16)) (i32.add (global.get $end) (i32.const 16))))
    (i32.store (i32.const 0) (global.get $end))
    (i32.store (i32.const 4) (local.get $room))
    (drop (call $fd_read (i32.const 0) (i32.const 0) (i32.const 1) (i32.const 8)))
    (global.set $end (i32.add (global.get $end) (i32.load (i32.const 8))))
    (if (i32.eq (i32.load (i32.const 8)) (local.get $room))
      (then
        (call $make_room (i32.add (global.get $end) (i32.const 16)))
        (br $more))))
  (i32.store8 (global.get $end) (i32.const 0x22)))

;; Decodes the next JSON string to $text, and returns its length.
;; Decoding never lengthens a string, so it does not overtake what it reads.
(func $next_string (result i32)
  (local $from i32) (local $to i32) (local $word i64) (local $stops i64) (local $plain i32)
  (local.set $from (global.get $at))
  (loop $before_quote
    (local.set $from (i32.add (local.get $from) (i32.const 1)))
    (br_if $before_quote
      (i32.ne (i32.load8_u (i32.sub (local.get $from) (i32.const 1))) (i32.const 0x22))))
  (local.set $to (global.get $text))
  (loop $run
    (global.set $at (local.get $from))
    (if (i32.gt_u (local.get $from) (global.get $end))
      (then (call $fail (i32.const 16) (i32.const 51))))
    ;; Eight bytes at a time, find a quote or a backslash. Subtracting 1 from each byte of
    ;; word ^ 0x2222.. sets the top bit of a byte that was a quote; likewise 0x5c for a backslash.
    (loop $words
      (local.set $word (i64.load (local.get $from)))
      (local.set $from (i32.add (local.get $from) (i32.const 8)))
      (br_if $words (i64.eqz (local.tee $stops
        (i64.and
          (i64.or
            (i64.sub (i64.xor (local.get $word) (i64.const 0x2222222222222222))
                     (i64.const 0x0101010101010101))
            (i64.sub (i64.xor (local.get $word) (i64.const 0x5c5c5c5c5c5c5c5c))
                     (i64.const 0x0101010101010101)))
          (i64.and (i64.xor (local.get $word) (i64.const -1)) (i64.const 0x8080808080808080)))))))
    (local.set $from
      (i32.add (i32.sub (local.get $from) (i32.const 8))
               (i32.shr_u (i32.wrap_i64 (i64.ctz (local.get $stops))) (i32.const 3))))
    (if (local.tee $plain (i32.sub (local.get $from) (global.get $at)))
      (then
        (memory.copy (local.get $to) (global.get $at) (local.get $plain))
        (local.set $to (i32.add (local.get $to) (local.get $plain)))))
    (global.set $at (i32.add (local.get $from) (i32.const 1)))
    (if (i32.eq (i32.load8_u (local.get $from)) (i32.const 0x5c))
      (then
        (local.set $to (call $put_utf8 (local.get $to) (call $escape)))
        (local.set $from (global.get $at))
        (br $run))))
  (if (i32.gt_u (global.get $at) (global.get $end))
    (then (call $fail (i32.const 16) (i32.const 51))))
  (i32.sub (local.get $to) (global.get $text)))

;; Reads what follows a backslash, and returns the character that it stands for.
(func $escape (result i32)
  (local $c i32)
  (local.set $c (i32.load8_u (global.get $at)))
  (global.set $at (i32.add (global.get $at) (i32.const 1)))
  (if (i32.eq (local.get $c) (i32.const 0x75)) ;; u
    (then
      (local.set $c (call $hex4))
      (if (i32.ne (i32.and (local.get $c) (i32.const 0xfc00)) (i32.const 0xd800))
        (then (return (local.get $c))))
      ;; The first half of a surrogate pair: the second follows, after its own \u.
      (global.set $at (i32.add (global.get $at) (i32.const 2)))
      (return
        (i32.add (i32.const 0x10000)
          (i32.or (i32.shl (i32.and (local.get $c) (i32.const 0x3ff)) (i32.const 10))
                  (i32.and (call $hex4) (i32.const 0x3ff)))))))
  (if (i32.eq (local.get $c) (i32.const 0x6e)) (then (return (i32.const 0x0a)))) ;; n
  (if (i32.eq (local.get $c) (i32.const 0x74)) (then (return (i32.const 0x09)))) ;; t
  (if (i32.eq (local.get $c) (i32.const 0x72)) (then (return (i32.const 0x0d)))) ;; r
  (if (i32.eq (local.get $c) (i32.const 0x62)) (then (return (i32.const 0x08)))) ;; b
  (if (i32.eq (local.get $c) (i32.const 0x66)) (then (return (i32.const 0x0c)))) ;; f
  (local.get $c))

;; Reads four hex digits at once. A digit's value is its low four bits, plus 9 for a letter.
(func $hex4 (result i32)
  (local $d i32)
  (local.set $d (i32.load (global.get $at)))
  (global.set $at (i32.add (global.get $at) (i32.const 4)))
  (local.set $d
    (i32.add (i32.and (local.get $d) (i32.const 0x0f0f0f0f))
             (i32.mul (i32.and (i32.shr_u (local.get $d) (i32.const 6)) (i32.const 0x01010101))
                      (i32.const 9))))
  (local.set $d
    (i32.and (i32.or (i32.shl (local.get $d) (i32.const 4)) (i32.shr_u (local.get $d) (i32.const 8)))
             (i32.const 0x00ff00ff)))
  (i32.or (i32.and (i32.shl (local.get $d) (i32.const 8)) (i32.const 0xff00))
          (i32.shr_u (local.get $d) (i32.const 16))))

;; Writes a character as UTF-8, and returns where it ends.
(func $put_utf8 (param $to i32) (param $c i32) (result i32)
  (local $length i32) (local $left i32)
  (if (i32.lt_u (local.get $c) (i32.const 0x80))
    (then
      (i32.store8 (local.get $to) (local.get $c))
      (return (i32.add (local.get $to) (i32.const 1)))))
  (local.set $length
    (i32.add (i32.const 2)
      (i32.add (i32.ge_u (local.get $c) (i32.const 0x800))
               (i32.ge_u (local.get $c) (i32.const 0x10000)))))
  (local.set $left (i32.sub (local.get $length) (i32.const 1)))
  (loop $continuation
    (i32.store8 (i32.add (local.get $to) (local.get $left))
                (i32.or (i32.const 0x80) (i32.and (local.get $c) (i32.const 0x3f))))
    (local.set $c (i32.shr_u (local.get $c) (i32.const 6)))
    (br_if $continuation (local.tee $left (i32.sub (local.get $left) (i32.const 1)))))
  (i32.store8 (local.get $to)
              (i32.or (i32.shr_u (i32.const 0xff00) (local.get $length)) (local.get $c)))
  (i32.add (local.get $to) (local.get $length)))

;; A component that greets someone. It stands for what lowering adds, since a real one brings its own runtime.
(component
  (core module $greeter
    (memory (export "memory") 1)
    (data (i32.const 1008) "Hello,          ")
    ;; The one argument is put right after those 16 bytes.
    (func (export "realloc") (param i32 i32 i32 i32) (result i32) (i32.const 1024))
    (func (export "greet") (param $name i32) (param $length i32) (result i32)
      (i32.store (i32.const 0) (i32.const 1008))
      (i32.store (i32.const 4) (i32.add (local.get $length) (i32.const 16)))
      (i32.const 0)))
  (core instance $greeter (instantiate $greeter))
  (func (export "greet") (param "name" string) (result string)
    (canon lift (core func $greeter "greet")
      (memory (core memory $greeter "memory")) (realloc (core func $greeter "realloc")))))

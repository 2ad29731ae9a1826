# EFI code that the host would like to run. It says so on the serial port, and returns.
    .intel_syntax noprefix
    .text
    .globl start
start:
    lea r8, [rip + message]
    mov dx, 0x3F8
next:
    mov al, [r8]
    out dx, al
    inc r8
    cmp al, 10
    jne next
    xor eax, eax
    ret
message:
    .ascii "INTRUDER\n"

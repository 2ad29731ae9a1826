# Takes the CPU from its reset to the state that the 32-bit or the 64-bit boot protocol promises, and
# no further: there is no stack, no IDT and no SSE. The other registers are zero, as Firecracker's
# are, so zeroed memory runs without a fault. The loader copies this to RAM.
.pushsection .rodata.enclave_loader, "a", @progbits
.globl enclave_loader
enclave_loader:
.code16
    cli
    lgdtl {code} + (.Lgdt - enclave_loader)
    movl $0x11, %eax
    movl %eax, %cr0
    ljmpl $0x10, ${code} + (1f - enclave_loader)
.code32
1:  movw $0x18, %ax
    movw %ax, %ds
    movw %ax, %es
    movw %ax, %ss
    movl ${params}, %esi
    xorl %eax, %eax
    xorl %ecx, %ecx
    xorl %edx, %edx
    cmpb $0, {handover} + 8         # whether to go on to long mode
    jne 2f
    jmpl *{handover}

2:  movl $0x20, %eax
    movl %eax, %cr4
    movl ${tables}, %eax
    movl %eax, %cr3
    movl $0xC0000080, %ecx
    rdmsr
    orl $0x100, %eax
    wrmsr
    movl $0x80000011, %eax
    movl %eax, %cr0
    ljmpl $0x08, ${code} + (3f - enclave_loader)
.code64
3:  movl ${params}, %esi
    xorl %eax, %eax
    xorl %ecx, %ecx
    jmpq *{handover}

.org 0xC0
.Lgdt:
    .word 0x1F
    .long {code} + (.Lgdt - enclave_loader)
    .word 0
    .quad 0x00AF9B000000FFFF, 0x00CF9B000000FFFF, 0x00CF93000000FFFF
.org 0x100
.popsection

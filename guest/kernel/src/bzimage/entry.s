# The start of the boot file's code, to which the ramdisk's lead-in jumps. ESI holds the boot parameters.
#
# The CPU is in 32-bit or in 64-bit mode, as the loader chose. Up to `.Llong_mode` each instruction
# means the same in both, since every address is below 4 GiB.
.pushsection .head, "ax", @progbits
.code32
.globl bzimage_entry
bzimage_entry:
    cli
    cld
    leal 0x1E8(%esi), %esp          # the fields `alt_mem_k` and `scratch` hold one return address
    call .Lhere
.Lhere:
    popl %ebp

    movl 0x228(%esi), %eax          # cmd_line_ptr
    movzwl (%eax), %eax
    andb $0xDF, %ah                 # only a space or the end may follow
    cmpl ${command_line}, %eax
    je .Lmap
    leal (.Lmoved_line - .Lhere)(%ebp), %esi
.Lstop:                             # writes the line at ESI
    movw $0x3F8, %dx
1:  lodsb
    testb %al, %al
    jz 2f
    outb %al, %dx
    jmp 1b
2:  hlt                             # until nitro-cli gives up
    jmp 2b

    # Maps the first 4 GiB as they are. The root, one table of GiBs and four of large pages go in the
    # lead-in, since nothing else is known to be free.
.Lmap:
    leal (bzimage_entry - .Lhere - 0x1000 - {lead_in} + 0xFFF)(%ebp), %ebx
    andl $-0x1000, %ebx
    movl %ebx, %edi
    xorl %eax, %eax
    movl $6 * 1024, %ecx
    rep stosl
    leal 0x1003(%ebx), %eax
    movl %eax, (%ebx)
    leal 0x1000(%ebx), %edi
    movl $4, %ecx
1:  addl $0x1000, %eax
    movl %eax, (%edi)
    addl $8, %edi
    loop 1b
    leal 0x2000(%ebx), %edi
    movl $0x83, %eax
    movl $4 * 512, %ecx
1:  movl %eax, (%edi)
    addl $0x200000, %eax
    addl $8, %edi
    loop 1b

    leal (.Lgdt - .Lhere)(%ebp), %eax
    movl %eax, 2(%eax)
    lgdtl (%eax)
    leal (.Llong_mode - .Lhere)(%ebp), %eax
    movl %eax, -8(%esp)
    movl $0x10, -4(%esp)
    movl $0x620, %eax               # PAE and SSE
    movl %eax, %cr4
    movl %ebx, %cr3
    movl $0xC0000080, %ecx
    rdmsr
    orl $0x100, %eax                # EFER.LME
    wrmsr
    movl $0x80000033, %eax          # paging, caches and the FPU
    movl %eax, %cr0
    ljmpl *-8(%esp)

.Lmoved_line:                       # a firmware may have left a line open
    .asciz "\nanchorite: stopped: the image's sections were moved, or its command line was changed [image]\r\n"
.Lgdt:
    .word 0x17, 0, 0, 0             # the unused descriptor holds the table's limit and address
    .quad 0
    .quad 0x00AF9B000000FFFF        # selector 0x10: 64-bit code
.code64
.popsection

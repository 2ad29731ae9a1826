# The 16-bit entry: asks the BIOS for the memory map, and jumps to the ramdisk in 32-bit mode.
#
# The image's writer puts this after the stub's setup header, which a loader puts at the start of DS.
# The boot parameters are built a page further on.
.pushsection .setup, "", @progbits
.code16
.set .Lparams, 0x1000
.set .Lsmap, 0x534D4150

    cld
    movw %ds, %ax
    movw %ax, %es
    movw %ax, %fs
    movw %ax, %ss
    movl $0x8000, %esp
    movl $0x2401, %eax              # turns on address line 20
    int $0x15

    xorl %eax, %eax
    movl $.Lparams, %edi
    movw $1024, %cx
    rep stosl
    movw $0x218, %si                # from ramdisk_image to cmd_line_ptr
    movw $.Lparams + 0x218, %di
    movw $5, %cx
    rep movsl

    xorl %ebx, %ebx
    movl $.Lparams + 0x2D0, %edi    # e820_table
1:  movl $0xE820, %eax
    movl $20, %ecx
    movl $.Lsmap, %edx
    int $0x15
    jc 2f
    cmpl $.Lsmap, %eax
    jne 2f
    addw $20, %di
    incb .Lparams + 0x1E8           # e820_entries
    cmpb $128, .Lparams + 0x1E8     # one too many still fits, and the kernel then refuses the map
    ja 2f
    testl %ebx, %ebx
    jnz 1b

2:  cli
    xorl %esi, %esi
    movw %ds, %si
    shll $4, %esi
    pushl $0x00CF9300               # selector 0x18: flat data
    pushl $0x0000FFFF
    pushl $0x00CF9B00               # selector 0x10: flat code
    pushl $0x0000FFFF
    leal -0x10(%esp, %esi), %eax
    pushl %eax
    pushw $0x1F
    lgdtl (%esp)
    pushl $0x10
    movl 0x218, %ebx                # ramdisk_image, as the stub's other entries leave it
    pushl %ebx
    addl $.Lparams, %esi

    movl %cr0, %eax
    orb $1, %al
    movl %eax, %cr0
    movw $0x18, %ax
    movw %ax, %ds
    movw %ax, %es
    movw %ax, %ss
    ljmpl *%fs:(%esp)

.code64
.popsection

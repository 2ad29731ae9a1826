# Does what UEFI's loader would with the boot file, which is the end of the ramdisk, and calls `start`.
#
# ESI holds the boot parameters, and EBX the page tables, which are at the ramdisk's start.
.pushsection .head, "ax", @progbits
    # The ramdisk may lie at any address, with no room after it. So the file is copied to 2 MiB if it
    # fits below the ramdisk with its zeroed variables, and otherwise to the page after the ramdisk.
.Llong_mode:
    movl %esi, %r12d
    movl %ebx, %ebx
    movl 0x218(%r12), %ecx                      # ramdisk_image
    addl 0x21C(%r12), %ecx                      # ramdisk_size
    leaq 0xFFF(%rcx), %rdi
    andq $-0x1000, %rdi
    leaq bzimage_entry - 0x1000(%rip), %rsi     # the file's first page
    subq %rsi, %rcx
    leaq __policy(%rip), %rdx
    leaq __zeros(%rip), %rax
    subq %rax, %rdx
    addq %rcx, %rdx                             # the file, and the zeroed variables
    leaq 0x200000(%rdx), %rax
    cmpq %rbx, %rax
    ja 1f
    movl $0x200000, %edi
1:  addq %rdi, %rdx

    # The parent chooses how much RAM there is, and a copy beyond its end would lose the relocations.
    movzbl 0x1E8(%r12), %r8d                    # e820_entries
    leaq 0x2D0 - 20(%r12), %r9                  # e820_table: an address, a length and a type each
1:  subl $1, %r8d
    jb .Lno_room
    addq $20, %r9
    cmpl $1, 16(%r9)
    jne 1b
    movq (%r9), %rax
    cmpq %rdi, %rax
    ja 1b
    addq 8(%r9), %rax
    cmpq %rdx, %rax
    jb 1b

    movq %rdi, %rbx
    shrq $3, %rcx
    rep movsq
    leaq (.Lcopied - bzimage_entry + 0x1000)(%rbx), %rax
    jmp *%rax

    # The code, constants and data now lie where they belong. The policy and the PE relocations follow
    # them at once, where the zeroed variables are to be.
.Lcopied:
    leaq __zeros(%rip), %rsi
    movq (%rsi), %rcx                           # the policy's length, and then its section's
    addq $8 + 0xFFF, %rcx
    andq $-0x1000, %rcx
    leaq (%rsi, %rcx), %rdx
1:  movl 4(%rdx), %r8d                          # each block has a page's address and its own size
    testl %r8d, %r8d
    jz 3f
    addq %rdx, %r8
    movl (%rdx), %r9d
    addq %rbx, %r9
    addq $8, %rdx
2:  cmpq %r8, %rdx
    jae 1b
    movzwl (%rdx), %eax                         # a pointer's offset in that page, or padding
    addq $2, %rdx
    testl %eax, %eax
    jz 2b
    andl $0xFFF, %eax
    addq %rbx, (%r9, %rax)
    jmp 2b

3:  leaq __policy(%rip), %rdi
4:  movq -8(%rsi, %rcx), %rax                   # from the end, since the two places may overlap
    movq %rax, -8(%rdi, %rcx)
    subq $8, %rcx
    jnz 4b
    movq %rdi, %rcx
    subq %rsi, %rcx
    shrq $3, %rcx
    movq %rsi, %rdi
    xorl %eax, %eax
    rep stosq

    fninit
    leaq {stack} + {stack_size}(%rip), %rsp
    movq %r12, %rdi
    movl 0x228(%r12), %esi                      # cmd_line_ptr
    call {start}

.Lno_room:
    leaq .Lno_room_line(%rip), %rsi
    jmp .Lstop
.Lno_room_line:
    .asciz "\nanchorite: stopped: the enclave's RAM has no room to unpack the boot file [platform]\r\n"
.popsection

# memcpy and its kin. An emulator runs REP MOVSB a byte at a time, and these loops also keep up
# with the caches of real CPUs. A length that is no multiple of the step is covered by two moves
# that overlap.

.globl memcpy, memmove, memset, memcmp, bcmp, strlen

# Everything that a store could overwrite is loaded first, so one routine serves for both.
.balign 16
memcpy:
memmove:
    mov rax, rdi
    cmp rdx, 16
    ja .Lcopy_over_16
    cmp edx, 8
    jb .Lcopy_under_8
    mov rcx, [rsi]
    mov rsi, [rsi + rdx - 8]
    mov [rdi], rcx
    mov [rdi + rdx - 8], rsi
    ret
.Lcopy_under_8:
    cmp edx, 4
    jb .Lcopy_under_4
    mov ecx, [rsi]
    mov esi, [rsi + rdx - 4]
    mov [rdi], ecx
    mov [rdi + rdx - 4], esi
    ret
.Lcopy_under_4:
    test edx, edx
    jz .Lreturn
    mov r8d, edx
    shr r8d, 1
    movzx ecx, byte ptr [rsi]
    movzx r9d, byte ptr [rsi + r8]
    movzx esi, byte ptr [rsi + rdx - 1]
    mov [rdi], cl
    mov [rdi + r8], r9b
    mov [rdi + rdx - 1], sil
.Lreturn:
    ret
.Lcopy_over_16:
    cmp rdx, 32
    ja .Lcopy_over_32
    movups xmm0, [rsi]
    movups xmm1, [rsi + rdx - 16]
    movups [rdi], xmm0
    movups [rdi + rdx - 16], xmm1
    ret
.Lcopy_over_32:
    cmp rdx, 64
    ja .Lcopy_over_64
    movups xmm0, [rsi]
    movups xmm1, [rsi + 16]
    movups xmm2, [rsi + rdx - 32]
    movups xmm3, [rsi + rdx - 16]
    movups [rdi], xmm0
    movups [rdi + 16], xmm1
    movups [rdi + rdx - 32], xmm2
    movups [rdi + rdx - 16], xmm3
    ret

.macro load_64 a, b, c, d, from
    movups xmm\a, [\from]
    movups xmm\b, [\from + 16]
    movups xmm\c, [\from + 32]
    movups xmm\d, [\from + 48]
.endm
.macro store_64 a, b, c, d, to
    movups [\to], xmm\a
    movups [\to + 16], xmm\b
    movups [\to + 32], xmm\c
    movups [\to + 48], xmm\d
.endm

.Lcopy_over_64:
    mov rcx, rdi
    sub rcx, rsi
    cmp rcx, rdx
    jb .Lcopy_backward
    load_64 4, 5, 6, 7, rsi+rdx-64
    lea rdx, [rdi + rdx - 64]
.Lcopy_forward:
    load_64 0, 1, 2, 3, rsi
    store_64 0, 1, 2, 3, rdi
    add rsi, 64
    add rdi, 64
    cmp rdi, rdx
    jb .Lcopy_forward
    store_64 4, 5, 6, 7, rdx
    ret
.Lcopy_backward:
    load_64 4, 5, 6, 7, rsi
.Lcopy_backward_next:
    sub rdx, 64
    load_64 0, 1, 2, 3, rsi+rdx
    store_64 0, 1, 2, 3, rdi+rdx
    cmp rdx, 64
    ja .Lcopy_backward_next
    store_64 4, 5, 6, 7, rdi
    ret

.balign 16
memset:
    mov rax, rdi
    movzx esi, sil
    movabs rcx, 0x0101010101010101
    imul rsi, rcx
    cmp rdx, 8
    jb .Lfill_bytes
    lea rcx, [rdi + rdx - 8]
    mov [rcx], rsi
    cmp rdx, 128
    jb .Lfill_words
    movq xmm0, rsi
    punpcklqdq xmm0, xmm0
    lea rdx, [rcx - 120]
.Lfill_blocks:
    store_64 0, 0, 0, 0, rdi
    store_64 0, 0, 0, 0, rdi+64
    sub rdi, -128
    cmp rdi, rdx
    jbe .Lfill_blocks
    jmp .Lfill_more
.Lfill_words:
    mov [rdi], rsi
    add rdi, 8
.Lfill_more:
    cmp rdi, rcx
    jb .Lfill_words
    ret
.Lfill_bytes:
    sub edx, 1
    jb .Lreturn
    mov [rdi + rdx], sil
    jmp .Lfill_bytes

.balign 16
memcmp:
bcmp:
    cmp rdx, 8
    jb .Lcompare_bytes
    sub rdx, 8
    xor ecx, ecx
.Lcompare_words:
    mov rax, [rdi + rcx]
    mov r8, [rsi + rcx]
    cmp rax, r8
    jne .Lcompare_differ
    add rcx, 8
    cmp rcx, rdx
    jb .Lcompare_words
    mov rax, [rdi + rdx]
    mov r8, [rsi + rdx]
    cmp rax, r8
    jne .Lcompare_differ
.Lcompare_equal:
    xor eax, eax
    ret
.Lcompare_differ:
    bswap rax
    bswap r8
    cmp rax, r8
    sbb eax, eax
    or eax, 1
    ret
.Lcompare_bytes:
    sub edx, 1
    jb .Lcompare_equal
    movzx eax, byte ptr [rdi]
    movzx ecx, byte ptr [rsi]
    inc rdi
    inc rsi
    sub eax, ecx
    jz .Lcompare_bytes
    ret

strlen:
    mov rax, -1
.Lstrlen_next:
    inc rax
    cmp byte ptr [rdi + rax], 0
    jne .Lstrlen_next
    ret

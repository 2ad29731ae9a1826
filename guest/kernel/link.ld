/* Three page-aligned segments, which become the sections of the boot file. */
ENTRY(efi_entry)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    tls PT_TLS;
    dynamic PT_DYNAMIC;
}

SECTIONS {
    /* The first page is left for the headers of the boot file. */
    . = 0x1000;
    .text : { __code = .; *(.text .text.*) } :code

    .rodata : ALIGN(0x1000) { __constants = .; *(.rodata .rodata.*) } :constants
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) }
    .got : { *(.got .got.*) }
    .dynsym : { *(.dynsym) }
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash) }
    .hash : { *(.hash) }
    .rela.dyn : { *(.rela.*) }
    .dynamic : { *(.dynamic) } :constants :dynamic
    .tdata : ALIGN(64) { KEEP(*(.tdata.anchor)) *(.tdata .tdata.*) } :constants :tls
    .tbss : { KEEP(*(.tbss.anchor)) *(.tbss .tbss.*) } :constants :tls
    __tls = ADDR(.tdata);
    __tls_zeros = ADDR(.tdata) + SIZEOF(.tdata);
    __tls_end = ADDR(.tbss) + SIZEOF(.tbss);

    .data : ALIGN(0x1000) { __data = .; *(.data .data.*) } :data
    /* The policy is appended at the next page. */
    .bss : { *(.bss .bss.*) . = ALIGN(0x1000); __policy = .; }

    /* Nothing unwinds, and nothing runs before the entry point. */
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) *(.init_array*) *(.comment .note*) }
}

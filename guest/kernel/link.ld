/* Three page-aligned segments that become sections of the boot file, and one that only its writer
   reads. */
ENTRY(efi_entry)
EXTERN(bzimage_entry)

PHDRS {
    code PT_LOAD FLAGS(5);
    constants PT_LOAD FLAGS(4);
    data PT_LOAD FLAGS(6);
    linking PT_LOAD FLAGS(4);
    tls PT_TLS;
    dynamic PT_DYNAMIC;
}

SECTIONS {
    /* The first page is left for the headers of the boot file. */
    . = 0x1000;
    .text : { __code = .; KEEP(*(.head)) *(.text .text.*) } :code

    .rodata : ALIGN(0x1000) { __constants = .; *(.rodata .rodata.*) } :constants
    .tdata : ALIGN(64) { KEEP(*(.tdata.anchor)) *(.tdata .tdata.*) } :constants :tls
    .tbss : { KEEP(*(.tbss.anchor)) *(.tbss .tbss.*) } :constants :tls
    __tls = ADDR(.tdata);
    __tls_zeros = ADDR(.tdata) + SIZEOF(.tdata);
    __tls_end = ADDR(.tbss) + SIZEOF(.tbss);
    /* .tbss takes no addresses, so as the last section it could run the segment into the next. */
    .data.rel.ro : { *(.data.rel.ro .data.rel.ro.*) } :constants
    .got : { *(.got .got.*) }

    .data : ALIGN(0x1000) { __data = .; *(.data .data.*) } :data
    /* The policy is appended at the next page, which in the file is the page after .data. */
    .bss : ALIGN(0x1000) { __zeros = .; *(.bss .bss.*) . = ALIGN(0x1000); __policy = .; }

    .dynsym : { *(.dynsym) } :linking
    .dynstr : { *(.dynstr) }
    .gnu.hash : { *(.gnu.hash) }
    .hash : { *(.hash) }
    .rela.dyn : { *(.rela.*) }
    .dynamic : { *(.dynamic) } :linking :dynamic

    /* The real-mode code, which the writer keeps in the first page for an enclave's stub kernel. */
    .setup 0 : { KEEP(*(.setup)) }

    /* Nothing unwinds, and nothing runs before the entry point. */
    /DISCARD/ : { *(.eh_frame .eh_frame_hdr .gcc_except_table*) *(.init_array*) *(.comment .note*) }
}

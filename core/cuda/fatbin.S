/* Embeds the compiled kernels, whose path is FATBIN. */
        .section .rodata
        .globl graft_cuda_fatbin, graft_cuda_fatbin_size
        .hidden graft_cuda_fatbin, graft_cuda_fatbin_size
        .balign 16
graft_cuda_fatbin:
        .incbin FATBIN
.Lend:
        .balign 8
graft_cuda_fatbin_size:
        .quad .Lend - graft_cuda_fatbin

        .section .note.GNU-stack, "", %progbits

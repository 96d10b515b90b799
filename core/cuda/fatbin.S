/* Embeds the compiled kernels whose path is FATBIN, between the symbols START and END. */
        .section .rodata
        .globl START, END
        .balign 16
START:
        .incbin FATBIN
END:

        .section .note.GNU-stack, "", %progbits

/* The tidying that some models' captions went through before they were tokenized. */
#pragma once

/* Resolves HTML's numbered and commonest named entities, splits Latin ligatures, narrows wide
 * forms, straightens quotes, drops control characters, composes accents, and leaves single spaces
 * between words. That is what the library ftfy does, except that it also repairs wrongly decoded
 * text. */
char *graft_text_tidy(const char *text);

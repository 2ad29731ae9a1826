// What the engine's two files share.

#pragma once

#include "quickjs.h"

// Gives `native` a function for each effect. Each takes Uint8Arrays, and `sink_pay` a BigInt too.
void add_effects(JSContext *context, JSValue native);

// Hands `bytes` to the program that runs `_prepare`, however many there are.
void emit(const uint8_t *bytes, size_t length);

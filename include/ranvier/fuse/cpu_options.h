// How the stages of a fused loop are compiled. Their source includes this first.
#pragma once

// GCC otherwise turns choices by related conditions into branches, and may then leave a whole pass
// scalar. Before release 12, the pragma would also reset the command's options.
#if !defined(__clang__) && __GNUC__ >= 12
#pragma GCC optimize("no-thread-jumps")
#endif

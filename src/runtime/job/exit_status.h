#pragma once
// How the program ends.

namespace shardtune {

inline constexpr int kExitDone = 0;
inline constexpr int kExitFailed = 1;
inline constexpr int kExitRefused = 2;   // bad options or input
inline constexpr int kExitStopped = 75;  // by a signal or a time limit; running it again continues

}  // namespace shardtune

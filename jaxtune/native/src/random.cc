// Random numbers, equal to the last bit to those that XLA computes in loops of small steps.
#include "call.h"
#include "simd.h"

namespace {

// Threefry-2x32 with 20 rounds (Salmon et al. 2011), which JAX's keys use. It replaces the counter.
void encrypt(const Words key[2], Words counter[2]) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const Words keys[3] = {key[0], key[1], key[0] ^ key[1] ^ 0x1BD11BDA};
  Words x = counter[0] + keys[0], y = counter[1] + keys[1];
#pragma GCC unroll 5
  for (uint32_t group = 1; group <= 5; group++) {
#pragma GCC unroll 4
    for (const int by : kRotations[(group - 1) % 2]) {
      x += y;
      y = (y << by | y >> (32 - by)) ^ x;
    }
    x += keys[group % 3];
    y += keys[(group + 1) % 3] + group;
  }
  counter[0] = x;
  counter[1] = y;
}

// Arguments: keys [M, 2], and if counters do not start at 0, the first of each key [M].
// Result: for n counters each, new keys [M, n, 2] or random bits [M, n].
Problem threefry(Call call) {
  const bool has_firsts = call.n_arguments() == 2;
  if (!(has_firsts || call.n_arguments() == 1) || call.n_results() != 1)
    return "threefry: wrong number of arrays";
  const Array keys = call.argument(0), result = call.result(0);
  const Index members = keys.members(), n = result.length(0);
  const bool makes_keys = result.is(kWord, members, n, 2);
  if (!keys.is(kWord, members, 2) || (has_firsts && !call.argument(1).is(kWord, members)) ||
      !(makes_keys || result.is(kWord, members, n)))
    return "threefry: expected uint32 keys [members, 2], counters [members] and a result for each";

  const uint32_t* const words = keys.of<uint32_t>(0);
  const uint32_t* const firsts = has_firsts ? call.argument(1).of<uint32_t>(0) : nullptr;
  uint32_t* to = result.of<uint32_t>(0);
  Index member = 0, nth = 0;
  by_vector(members * n, [&](Index /*at*/, Index lanes) {
    uint32_t staged[3][kLanes] = {};
    for (Index lane = 0; lane < lanes; lane++, nth++) {
      if (nth == n) member++, nth = 0;
      staged[0][lane] = words[2 * member];
      staged[1][lane] = words[2 * member + 1];
      staged[2][lane] = nth + (firsts ? firsts[member] : 0);
    }
    Words key[2], counter[2] = {};
    memcpy(key, staged, sizeof key);
    memcpy(&counter[1], staged[2], sizeof counter[1]);
    encrypt(key, counter);
    if (!makes_keys) counter[0] ^= counter[1];
    for (Index lane = 0; lane < lanes; lane++) {
      *to++ = counter[0][lane];
      if (makes_keys) *to++ = counter[1][lane];
    }
  });
  return nullptr;
}

uint32_t mixed(uint32_t x) {
  x = (x ^ x >> 16) * 0x85EBCA6B;
  x = (x ^ x >> 13) * 0xC2B2AE35;
  return x ^ x >> 16;
}

// As `shuffled` in learners/parts/minibatches.py, which explains it.
// Arguments: int32 positions [M, count], and uint32 [M, 3]: the length n, the seed and the epoch.
// Result: the items at those positions.
Problem shuffle(Call call) {
  constexpr Index kRounds = 20, kVectors = 8;  // side by side, as each round waits for the last
  if (call.n_arguments() != 2 || call.n_results() != 1) return "shuffle: wrong number of arrays";
  const Array positions = call.argument(0), settings = call.argument(1), items = call.result(0);
  const Index members = positions.members(), count = positions.length(0);
  if (!positions.is(kInt, members, count) || !settings.is(kWord, members, 3) ||
      !items.is(kInt, members, count))
    return "shuffle: expected int32 positions and items [members, count], and uint32 [members, 3]";

  for (Index member = 0; member < members; member++) {
    const uint32_t* const own = settings.of<uint32_t>(member);
    const uint32_t n = own[0] ? own[0] : 1, seed = mixed(own[1] + mixed(own[2]));
    uint32_t salts[kRounds], pivots[kRounds];
    for (uint32_t round = 0; round < kRounds; round++) {
      salts[round] = mixed(seed + round * 0x9E3779B9);
      pivots[round] = mixed(salts[round]) % n;
    }
    for (Index at = 0; at < count; at += kVectors * kLanes) {
      const size_t bytes = sizeof(int32_t) * smaller(kVectors * kLanes, count - at);
      Words indices[kVectors] = {};
      memcpy(indices, positions.of<int32_t>(member) + at, bytes);
      for (Index round = 0; round < kRounds; round++) {
#pragma GCC unroll 8
        for (Words& index : indices) {
          const Words mirror =
              pivots[round] - index + (n & Words(Ints(index) > int32_t(pivots[round])));
          Words coin = ((index > mirror ? index : mirror) ^ salts[round]) * 0x85EBCA6B;
          coin = (coin ^ coin >> 15) * 0xC2B2AE35;
          index = Ints(coin) < 0 ? mirror : index;
        }
      }
      memcpy(items.of<int32_t>(member) + at, indices, bytes);
    }
  }
  return nullptr;
}

}  // namespace

EXPORT_KERNEL(shuffle)
EXPORT_KERNEL(threefry)

// What a translated kernel sees of the machine. machine.cc implements it.
#include <stdint.h>

// PTX's names for its types.
typedef uint8_t u8, b8;
typedef uint16_t u16, b16;
typedef uint32_t u32, b32;
typedef uint64_t u64, b64;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef float f32;
typedef double f64;
typedef bool pred;

const int WARP_SIZE = 32;
enum Space { GLOBAL, SHARED };
enum Use { READ, WRITE, ATOMIC };
// A thread runs until it has to wait for its warp or its block, or ends.
enum State { RUNNING, EXCHANGING, AT_WARP_BARRIER, AT_BARRIER, DONE };

struct Thread {
  int tid;
  State state;
  int resume_at;  // the number of the pause that it is in, or 0 at the start
  int line;       // in the kernel's Python source
  u64 offer;      // to the other threads of its warp
  const u64* offers;  // of them all, at the last exchange
  const int *ctaid, *nctaid;
  const u64* parameters;
  u64* r;  // its registers
};

// All three check the access against the bounds, and against earlier ones by other threads.
u64 load(Thread& t, Space space, u64 address, int size, int line);
void store(Thread& t, Space space, u64 address, int size, u64 value, int line);
void* atomically(Thread& t, u64 address, int size, int line);
void check_alignment(u64 address, int size, int line);

#define INLINE static inline __attribute__((always_inline))

// A register holds the bits of a value of any type.
template <class T> INLINE T as(u64 bits) {
  T value;
  __builtin_memcpy(&value, &bits, sizeof value);
  return value;
}

template <class T> INLINE u64 bits(T value) {
  u64 result = 0;
  __builtin_memcpy(&result, &value, sizeof value);
  return result;
}

template <class T> INLINE T flush(T x) { return __builtin_fabs(x) < __FLT_MIN__ ? x * 0 : x; }
// Of a number and a NaN, these two give the number.
template <class T> INLINE T max(T a, T b) { return a > b || b != b ? a : b; }
template <class T> INLINE T min(T a, T b) { return a < b || b != b ? a : b; }
INLINE f32 fused(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
INLINE f64 fused(f64 a, f64 b, f64 c) { return __builtin_fma(a, b, c); }

// prmt: each half byte of `choice` picks one of the eight bytes, or its sign.
INLINE u32 permute(u32 low, u32 high, u32 choice) {
  u32 result = 0;
  for (int place = 0; place < 4; place++, choice >>= 4) {
    s8 byte = (u64(high) << 32 | low) >> 8 * (choice & 7);
    result |= u32(u8(choice & 8 ? byte >> 7 : byte)) << 8 * place;
  }
  return result;
}

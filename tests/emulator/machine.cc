// Runs a translated kernel thread by thread, and finds the faults that a GPU would hide.
//
// Blocks run in a shuffled order. In a block, each warp in turn runs alone up to the next barrier,
// which is as far as a GPU could let it get ahead. Races do not have to happen to be found: every
// cell of memory remembers who used it, and two uses conflict if no barrier lies between them.
#include "machine.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <numeric>
#include <random>
#include <vector>

namespace {

// In the order of `KINDS` in launching.py.
enum Fault { RACE_OF_BLOCKS, RACE_OF_THREADS, OUT_OF_BOUNDS, MISALIGNED, DIVERGENCE };
typedef void (*Report)(int fault, int line, int other_line);
typedef void (*Kernel)(Thread&);

struct Access {
  int block;  // counted from 1, so 0 is no access
  int tid, line;
  int barriers, warp_barriers;  // that the block, and the warp, had passed
};

// For each kind of use: the last, and the first that is not known to come before the last.
struct Cell {
  Access first[3], last[3];
};

struct Buffer {
  u64 start, bytes, cell_bytes;
};

struct Region : Buffer {
  Cell* cells;

  Region(Buffer buffer) : Buffer(buffer) {
    cells = static_cast<Cell*>(calloc(bytes / cell_bytes + 1, sizeof(Cell)));
  }
  bool holds(u64 address, int size) { return address >= start && address + size <= start + bytes; }
};

Report report;
std::vector<Region> global_regions;
Region* shared_region;
int block, barriers, warp_barriers[32];
std::mt19937 randomness;

bool is_concurrent(const Access& earlier, const Thread& t, Space space) {
  if (earlier.block != block) return earlier.block && space == GLOBAL;
  if (earlier.barriers != barriers || earlier.tid == t.tid) return false;
  int warp = t.tid / WARP_SIZE;
  return earlier.tid / WARP_SIZE != warp || earlier.warp_barriers == warp_barriers[warp];
}

// Threads that hold copies of one value may all write it: `repeats` says that it is there already.
void record(Cell& cell, const Thread& t, Space space, Use use, bool repeats, int line) {
  for (Use other : {READ, WRITE, ATOMIC}) {
    if (other == use && (use != WRITE || repeats)) continue;
    for (const Access* earlier : {&cell.first[other], &cell.last[other]})
      if (is_concurrent(*earlier, t, space))
        report(earlier->block == block ? RACE_OF_THREADS : RACE_OF_BLOCKS, line, earlier->line);
  }
  cell.last[use] = {block, t.tid, line, barriers, warp_barriers[t.tid / WARP_SIZE]};
  if (!is_concurrent(cell.first[use], t, space)) cell.first[use] = cell.last[use];
}

void* access(Thread& t, Space space, Use use, u64 address, int size, u64 value, int line) {
  Region* region = shared_region;
  if (space == SHARED) address = region->start + u32(address);
  else
    for (Region& each : global_regions)
      if (each.holds(address, size)) region = &each;
  if (!region->holds(address, size)) {
    static u64 nowhere;
    report(OUT_OF_BOUNDS, line, line);
    return &nowhere;
  }
  void* place = reinterpret_cast<void*>(address);
  bool repeats = use == WRITE && !memcmp(place, &value, size);
  u64 offset = address - region->start;
  for (u64 at = offset; at < offset + size; at += region->cell_bytes)
    record(region->cells[at / region->cell_bytes], t, space, use, repeats, line);
  return place;
}

std::vector<int> shuffled(int count) {
  std::vector<int> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), randomness);
  return order;
}

// Threads that wait for each other must do so at the same instruction.
bool are_together(Thread* threads, int count) {
  for (int k = 1; k < count; k++)
    if (threads[k].state != threads->state || threads[k].resume_at != threads->resume_at) {
      report(DIVERGENCE, threads[k].line, threads->line);
      return false;
    }
  return true;
}

bool run_warp(Kernel kernel, Thread* lanes) {
  u64 offers[WARP_SIZE];
  for (;;) {
    int order = randomness() % WARP_SIZE;
    for (int lane = 0; lane < WARP_SIZE; lane++) {
      lanes[lane ^ order].offers = offers;
      kernel(lanes[lane ^ order]);
    }
    if (!are_together(lanes, WARP_SIZE)) return false;
    if (lanes->state == AT_BARRIER || lanes->state == DONE) return true;
    warp_barriers[lanes->tid / WARP_SIZE] += lanes->state == AT_WARP_BARRIER;
    for (int lane = 0; lane < WARP_SIZE; lane++) offers[lane] = lanes[lane].offer;
  }
}

void run_block(Kernel kernel, std::vector<Thread>& threads) {
  do {
    barriers++;
    for (int warp : shuffled(threads.size() / WARP_SIZE))
      if (!run_warp(kernel, &threads[warp * WARP_SIZE])) return;
  } while (are_together(threads.data(), threads.size()) && threads[0].state != DONE);
}

}  // namespace

u64 load(Thread& t, Space space, u64 address, int size, int line) {
  u64 value = 0;
  memcpy(&value, access(t, space, READ, address, size, 0, line), size);
  return value;
}

void store(Thread& t, Space space, u64 address, int size, u64 value, int line) {
  memcpy(access(t, space, WRITE, address, size, value, line), &value, size);
}

void* atomically(Thread& t, u64 address, int size, int line) {
  check_alignment(address, size, line);
  return access(t, GLOBAL, ATOMIC, address, size, 0, line);
}

void check_alignment(u64 address, int size, int line) {
  if (address % size) report(MISALIGNED, line, line);
}

extern "C" void launch(Kernel kernel, int registers, const int* grid, int thread_count,
                       int shared_bytes, const u64* parameters, const Buffer* buffers,
                       int buffer_count, int seed, Report on_fault) {
  report = on_fault;
  randomness.seed(seed);
  std::vector<u8> shared(shared_bytes);
  Region own(Buffer{reinterpret_cast<u64>(shared.data()), shared.size(), 1});
  shared_region = &own;
  global_regions.assign(buffers, buffers + buffer_count);

  std::vector<Thread> threads(thread_count);
  std::vector<u64> values(thread_count * registers);
  for (int number : shuffled(grid[0] * grid[1] * grid[2])) {
    block = number + 1;
    int place[] = {number % grid[0], number / grid[0] % grid[1], number / grid[0] / grid[1]};
    // What a kernel has not written is garbage.
    std::generate(shared.begin(), shared.end(), std::ref(randomness));
    std::fill(values.begin(), values.end(), 0xCDCDCDCDCDCDCDCD);
    for (int tid = 0; tid < thread_count; tid++)
      threads[tid] = {tid, RUNNING, 0, 0, 0, nullptr, place, grid, parameters, &values[tid * registers]};
    run_block(kernel, threads);
  }
  for (Region& region : global_regions) free(region.cells);
  free(own.cells);
}

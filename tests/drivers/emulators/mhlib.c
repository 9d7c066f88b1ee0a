/* A MultiHarp with four inputs and 5 ps bins. Records enter its FIFO by fake_push or fake_repeat. */
enum { BAD_VALUE = -17, NOT_OPEN = -10, NO_DEVICE = -1 };
#include "fake.h"
#include <time.h>

enum { FIFO = 1 << 24, READ_MAX = 1 << 20, FIFO_FULL = 2 };
volatile int fake_flags, fake_measuring, fake_sync_hz, fake_count_rate, fake_binning, fake_divider;
volatile int fake_enabled, fake_markers;
static uint32_t fifo[FIFO];
static atomic_llong pushed, served;
static const uint32_t *repeated;
static long long repeated_size;
static double repeated_per_s, started;
static int mode = -1;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

void fake_push(const uint32_t *records, long long count) {
    if (!fake_measuring) return;
    if (pushed + count - served > FIFO) fake_flags |= FIFO_FULL;
    else {
        for (long long at = 0, first = pushed; at < count; at++) fifo[(first + at) % FIFO] = records[at];
        pushed += count;
    }
}

/* From now on these records arrive over and over, at this rate. At a rate of 0 the FIFO is never empty. */
void fake_repeat(const uint32_t *records, long long count, double per_s) {
    repeated = records, repeated_size = count, repeated_per_s = per_s;
}

#define READY ENTER(1); if (mode != 3) return -22

int MH_OpenDevice(int index, char *serial) {
    ENTER(0);
    if (fake_open) return -2;
    strcpy(serial, "1050001");
    fake_open = 1, mode = -1;
    return 0;
}
int MH_CloseDevice(int index) { fake_open = fake_measuring = 0; ENTER(0); return 0; }
int MH_Initialize(int index, int wanted, int reference) {
    ENTER(1);
    WITHIN(reference, 0, 0);
    mode = wanted, fake_enabled = 15, fake_flags = fake_markers = 0;
    return 0;
}
int MH_GetNumOfInputChannels(int index, int *count) { READY; *count = 4; return 0; }
int MH_GetBaseResolution(int index, double *ps, int *steps) { READY; *ps = 5, *steps = 24; return 0; }
int MH_SetSyncDiv(int index, int divider) { READY; WITHIN(divider, 1, 16); fake_divider = divider; return 0; }
int MH_SetSyncEdgeTrg(int index, int mv, int edge) { READY; WITHIN(mv, -1200, 1200); WITHIN(edge, 0, 1); return 0; }
int MH_SetSyncChannelOffset(int index, int ps) { READY; WITHIN(ps, -99999, 99999); return 0; }
int MH_SetInputEdgeTrg(int index, int channel, int mv, int edge) {
    READY;
    WITHIN(channel, 0, 3); WITHIN(mv, -1200, 1200); WITHIN(edge, 0, 1);
    return 0;
}
int MH_SetInputChannelOffset(int index, int channel, int ps) {
    READY;
    WITHIN(channel, 0, 3); WITHIN(ps, -99999, 99999);
    return 0;
}
int MH_SetInputChannelEnable(int index, int channel, int on) {
    READY;
    WITHIN(channel, 0, 3); WITHIN(on, 0, 1);
    fake_enabled = (fake_enabled & ~(1 << channel)) | on << channel;
    return 0;
}
int MH_SetBinning(int index, int code) { READY; WITHIN(code, 0, 23); fake_binning = code; return 0; }
int MH_SetOffset(int index, int ns) { READY; WITHIN(ns, 0, 100000000); return 0; }
int MH_GetResolution(int index, double *ps) { READY; *ps = 5 << fake_binning; return 0; }
int MH_SetMarkerEdges(int index, int a, int b, int c, int d) { READY; WITHIN(a | b | c | d, 0, 1); return 0; }
int MH_SetMarkerEnable(int index, int a, int b, int c, int d) {
    READY;
    fake_markers = a | b << 1 | c << 2 | d << 3;
    return 0;
}
int MH_SetMarkerHoldoffTime(int index, int ns) { READY; WITHIN(ns, 0, 25500); return 0; }
int MH_GetSyncRate(int index, int *hz) { READY; *hz = fake_sync_hz; return 0; }
int MH_GetCountRate(int index, int channel, int *rate) { READY; *rate = fake_count_rate; return 0; }
int MH_GetFlags(int index, int *flags) { READY; *flags = fake_flags | fake_measuring << 5; return 0; }
int MH_StopMeas(int index) { READY; fake_measuring = 0; return 0; }

int MH_StartMeas(int index, int ms) {
    READY;
    WITHIN(ms, 1, 360000000);
    if (fake_measuring) return -16;
    if (fake_sync_hz / fake_divider > 78000000) fake_flags |= 4;
    pushed = served = 0;
    started = now(), fake_measuring = 1;
    return 0;
}

int MH_ReadFiFo(int index, uint32_t *buffer, int *count) {
    READY;
    if (repeated) pushed = repeated_per_s ? (now() - started) * repeated_per_s : served + READ_MAX;
    if (pushed - served > FIFO) fake_flags |= FIFO_FULL;
    if (pushed == served) usleep(2000);
    const uint32_t *source = repeated ? repeated : fifo;
    long long size = repeated ? repeated_size : FIFO, first = served % size, waiting = pushed - served;
    if (waiting > READ_MAX) waiting = READ_MAX;
    if (waiting > size - first) waiting = size - first;
    memcpy(buffer, source + first, 4 * waiting);
    served += *count = waiting;
    return 0;
}

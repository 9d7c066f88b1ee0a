/* What both fake libraries share: faults that a test can switch on, and a check on the caller. */
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

volatile int fake_error;       /* returned by every call, or by the one in fake_only */
volatile int fake_stalled;     /* calls hang while this is set */
char fake_only[32];
volatile int fake_open;
volatile int fake_overlaps;    /* calls that began while another was running */
static atomic_int inside;

static void leave(int *unused) { inside--; }

#define ENTER(needs_open)                                                  \
    int entered __attribute__((cleanup(leave))) = inside++;                \
    fake_overlaps += entered > 0;                                          \
    if (!fake_only[0] || !strcmp(fake_only, __func__)) {                   \
        while (fake_stalled) usleep(2000);                                 \
        if (fake_error) return fake_error;                                 \
    }                                                                      \
    if (index != 0) return NO_DEVICE;                                      \
    if ((needs_open) && !fake_open) return NOT_OPEN

#define WITHIN(value, low, high) if ((value) < (low) || (value) > (high)) return BAD_VALUE

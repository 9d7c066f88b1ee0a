/* A Taiko with one head, a key and an interlock. It powers up emitting CW, as the worst case. */
enum { BAD_VALUE = -6, NOT_OPEN = -22, NO_DEVICE = -28 };
#include "fake.h"

volatile uint32_t fake_status; /* the bits that the test sets: key, interlock, head */
volatile uint32_t fake_unlockings;
volatile uint32_t fake_SoftLock, fake_LaserMode, fake_TriggerMode = 2;
volatile uint32_t fake_Frequency = 1000000, fake_PulsePowerPermille = 1000;

static uint32_t status(void) { return fake_status | fake_SoftLock << 24; }
int fake_emitting(void) { return !(status() & (0x0FC00000 | 0x002C7008)); }

int PDLM_OpenDevice(int index, char *serial) {
    ENTER(0);
    if (fake_open) return -27;
    if (serial[0] && strcmp(serial, "1040001")) return -18;
    strcpy(serial, "1040001");
    fake_open = 1;
    return 0;
}
int PDLM_CloseDevice(int index) { fake_open = 0; ENTER(0); return 0; }
int PDLM_GetLocked(int index, uint32_t *out) { ENTER(1); *out = !!(status() & 0x0FC00000); return 0; }
int PDLM_GetSystemStatus(int index, uint32_t *out) { ENTER(1); *out = status(); return 0; }
int PDLM_GetQueuedError(int index, int *out) { ENTER(1); *out = -6; fake_status &= 0x7FFFFFFF; return 0; }
int PDLM_GetFrequencyLimits(int index, uint32_t *low, uint32_t *high) {
    ENTER(1);
    *low = 1, *high = 100000000;
    return 0;
}

#define SETTING(name, high)                                                                  \
    int PDLM_Get##name(int index, uint32_t *out) { ENTER(1); *out = fake_##name; return 0; } \
    int PDLM_Set##name(int index, uint32_t value) {                                          \
        ENTER(1);                                                                            \
        if (value > high) return BAD_VALUE;                                                  \
        fake_unlockings += &fake_##name == &fake_SoftLock && !value;                         \
        fake_##name = value;                                                                 \
        return 0;                                                                            \
    }
SETTING(SoftLock, 1)
SETTING(LaserMode, 2)
SETTING(TriggerMode, 2)
SETTING(Frequency, 100000000)
SETTING(PulsePowerPermille, 1000)

#include "fuzz.h"
#include "../support/counting_allocator.h"

#include <ctype.h>
#include <time.h>

enum { MOST_BYTES = 4096, DAMAGED_COPIES = 300 };

static const fuzz_target *current;
static allocation_counts counts;
static long successes, refusals; /* of the calls that `succeeds` has seen */

void add_seed(fuzz_target *target, const void *bytes, size_t count)
{
    CHECK(target->seed_count < COUNT(target->seeds) && count <= MOST_BYTES);
    target->seeds[target->seed_count++] = (file_content){memcpy(test_memory(count + 1), bytes, count), count};
}

void add_text_seed(fuzz_target *target, const char *text) { add_seed(target, text, strlen(text)); }

void add_text_seeds(fuzz_target *target, const char *text)
{
    add_text_seed(target, text);
    for (int form = 0; form < TEXT_FORMS; form += 3) {
        file_content saved = read_file(write_in_form("seed", text, form));
        add_seed(target, saved.bytes, saved.count);
    }
}

const dn_hooks *fuzz_hooks(void)
{
    static const dn_hooks hooks = {.allocate = allocate, .release = release, .user = &counts};
    return &hooks;
}

int succeeds(dn_status status, const dn_error *error)
{
    if (!status) {
        successes++;
        return 1;
    }
    refusals++;
    CHECK(error->status == status && strlen(error->message) > 10);
    for (const char *c = error->message; *c; c++)
        CHECK(!iscntrl((unsigned char)*c));
    return 0;
}

file_content confined(file_content text)
{
    for (size_t i = 0; i < text.count; i++)
        if ((text.bytes[i] == '/' || text.bytes[i] == '\\') && !(i && isalnum((unsigned char)text.bytes[i - 1])))
            text.bytes[i] = '_';
    return text;
}

static void run_on_a_copy(const void *context)
{
    const file_content *input = context;
    counts = (allocation_counts){.most_bytes = 32 << 20};
    current->run((file_content){memcpy(test_memory(input->count + 1), input->bytes, input->count), input->count});
    CHECK(counts.live == 0);
}

#ifdef LIBFUZZER
int LLVMFuzzerRunDriver(int *argc, char ***argv, int (*run)(const uint8_t *bytes, size_t count));
size_t LLVMFuzzerMutate(uint8_t *bytes, size_t count, size_t room);

size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t count, size_t room, unsigned seed)
{
    return current->mutate && seed % 2 ? current->mutate((char *)bytes, count, room, seed)
                                       : LLVMFuzzerMutate(bytes, count, room);
}

/* The time is that of the processor, so that it means the same on a busy machine. */
static int run_input(const uint8_t *bytes, size_t count)
{
    static long runs;
    if (!passes(run_on_a_copy, &(file_content){(char *)bytes, count})) {
        fflush(stdout);
        abort();
    }
    if (++runs % 16 == 0 && clock() / CLOCKS_PER_SEC >= atol(getenv("FUZZ_SECONDS"))) {
        printf("no finding in %ld runs and %ld seconds\n", runs, (long)(clock() / CLOCKS_PER_SEC));
        fflush(stdout);
        _Exit(0);
    }
    return 0;
}

void fuzz(const fuzz_target *target)
{
    char *folder = getenv("FUZZ_FOLDER");
    CHECK(folder && getenv("FUZZ_SECONDS"));
    char *words[] = {"fuzz",
                     folder,
                     test_text("-artifact_prefix=%s-", folder),
                     test_text("-max_len=%d", MOST_BYTES),
                     "-timeout=120",
                     "-report_slow_units=20",
                     "-entropic=0",
                     NULL};
    for (int i = 0; i < target->seed_count; i++)
        write_file(test_text("%s/seed-%d", folder, i), target->seeds[i].bytes, target->seeds[i].count);
    current = target;
    CHECK(!LLVMFuzzerRunDriver(&(int){COUNT(words) - 1}, &(char **){words}, run_input));
}

#else
static size_t damage(char *bytes, size_t count, uint64_t *state)
{
    static const char extremes[] = "\xff\x7f\x80\n -0919.e";
    size_t at = (size_t)random_below(state, (int)count + 1), from = (size_t)random_below(state, (int)count + 1);
    switch (random_below(state, 8)) {
    case 0: return at;
    case 1:
        if (at + count - from > MOST_BYTES)
            return count;
        memmove(bytes + at, bytes + from, count - from);
        return at + count - from;
    case 2:
    case 3: bytes[at] = extremes[random_below(state, COUNT(extremes))]; return count;
    default: bytes[at] = (char)(bytes[at] ^ 1 << random_below(state, 8)); return count;
    }
}

void fuzz(const fuzz_target *target)
{
    char *bytes = test_memory(MOST_BYTES + 1);
    uint64_t state = 1;
    current = target;
    successes = refusals = 0;
    for (int i = 0; i < target->seed_count + DAMAGED_COPIES; i++) {
        const file_content *seed = &target->seeds[i % target->seed_count];
        file_content input = {memcpy(bytes, seed->bytes, seed->count), seed->count};
        for (int changes = i < target->seed_count ? 0 : 1 + random_below(&state, 3); changes; changes--)
            input.count = target->mutate && random_below(&state, 2)
                              ? target->mutate(bytes, input.count, MOST_BYTES, state)
                              : damage(bytes, input.count, &state);
        if (!passes(run_on_a_copy, &input))
            FAIL("that was input %d", i);
    }
    CHECK(successes >= refusals / 20); /* seeds that are all refused would test only the first check */
}
#endif

// Whether a read of unwritten memory, or one that races, changes a block's results.
//
// Once the launch has ended, a suspected block's stores are undone, and the block runs again: as it
// was, and then with other values for that read. If it stores something else, the read is a
// finding. These trials print nothing and make no atomics, and all their stores are undone too. So
// memory ends as the launch left it.

namespace __polygpu {

// With the poison, these give each answer to a test for zero, a minimum and a maximum.
constexpr unsigned char trial_values[] = {0x00, 0x7b, 0xfb};

// A copy that lasts as long as the launch, or null.
template <class T> T* kept(const T* items, size_t count) {
    T* copy = try_take<T>(count + 1);
    return copy ? (T*)__builtin_memcpy(copy, items, count * sizeof(T)) : nullptr;
}

// Keeps what the block that has just ended is suspected of. Of alike blocks, the earliest stands for all.
POLYGPU_APART void file_case() {
    Case& suspected = checker->suspected;
    Grid& grid = *checker->check->grid;
    suspected.position = checker->check->position, suspected.block = checker->check->block;
    suspected.events = suspected.is_repeatable ? checker->journal_end - checker->journal : 0;
    checker->check->needs_trials = true;
    grid.lock.lock();
    Case* place = grid.cases;
    while (place < grid.cases + grid.case_count && place->key != suspected.key) place++;
    bool is_new = place == grid.cases + grid.case_count;
    bool is_wanted = is_new ? grid.case_count < Grid::case_capacity : suspected.position < place->position;
    size_t table = suspected.contested_count ? Case::contested_capacity : 0;
    if (is_wanted && (suspected.journal = kept(checker->journal, suspected.events)) &&
        (suspected.contested = kept(checker->contested, table))) {
        *place = suspected;
        grid.case_count += is_new;
    }
    grid.lock.unlock();
}

inline Word current_value(const Event& event) {
    Word value = 0;
    __builtin_memcpy(&value, event.address, event.bytes);
    return value;
}

// Puts back what memory held before the stores of a journal. What it held after them goes to `after`.
inline void undo(Event* journal, size_t count) {
    for (Event* event = journal; event < journal + count; event++)
        if (event->type != Event::Atomic) event->after = current_value(*event);
    for (Event* event = journal + count; event-- > journal;)
        if (event->type == Event::Store) __builtin_memcpy(event->address, &event->before, event->bytes);
}

inline void redo(const Event* journal, size_t count) {
    for (const Event* event = journal; event < journal + count; event++)
        if (event->type != Event::Atomic) __builtin_memcpy(event->address, &event->after, event->bytes);
}

// What a trial has stored, in the checker's journal.
struct Results {
    const Event* events;
    size_t count;
    bool has_ended;
};

__attribute__((noinline)) static bool run_to_end() {
    Exit exit;
    if (libc::setjmp(&exit.buffer)) return false;
    run_threads();
    return true;
}

inline Results run_trial(const Trial& trial) {
    const Case& tried = *trial.tried;
    for (const Event* event = tried.journal; event < tried.journal + tried.events; event++)
        if (event->type == Event::Unwritten)
            __builtin_memset(event->address, trial.changes((const void*)event->before) ? trial.value : poison, event->bytes);
    checker->trial = &trial, checker->trial_yields = 0, checker->replayed = tried.journal;
    checker->until_poll = Checker::accesses_between_polls;
    checker->journal_end = checker->journal;
    begin_block(tried.block);
    bool has_ended = run_to_end();
    end_block();
    size_t count = checker->journal_end - checker->journal;
    undo(checker->journal, count);
    checker->check->finding.kind = Kind::None;
    return {checker->journal, count, has_ended};
}

// If `allows_copies`, a byte may hold the trial's value where it held poison.
inline bool differs(const Results& usual, const Trial& trial, bool allows_copies) {
    Results tried = run_trial(trial);
    if (!tried.has_ended || tried.count != usual.count) return true;
    for (size_t at = 0; at < usual.count; at++) {
        const Event &one = usual.events[at], &other = tried.events[at];
        if (one.address != other.address) return true;
        for (unsigned shift = 0; shift < 64; shift += 8) {
            unsigned char was = one.after >> shift, is = other.after >> shift;
            if (was != is && !(allows_copies && is == trial.value && (was == poison || was == local_poison))) return true;
        }
    }
    return false;
}

// Nothing shows whether the value is used. A race or a read of device memory is then taken for a bug.
inline const Finding* presume(const Case& tried) {
    if (tried.contested_count) return &tried.race;
    for (const Suspicion* it = tried.suspicions; it < tried.suspicions + tried.count; it++)
        if (it->is_global && it->is_whole) return &it->finding;
    return nullptr;
}

// The read that changes the block's results, or null. The block's stores have been undone.
inline const Finding* find_culprit(const Case& tried) {
    Results usual = run_trial({&tried});
    if (!usual.has_ended || !(usual.events = kept(usual.events, usual.count))) return presume(tried);

    for (unsigned char value : trial_values)
        if (tried.contested_count && (tried.prints || differs(usual, {&tried, true, value, nullptr, true}, false))) return &tried.race;
    if (!tried.count) return nullptr;

    const Suspicion *end = tried.suspicions + tried.count, *whole = tried.suspicions;
    while (whole < end && !whole->is_whole) whole++;
    for (unsigned char value : trial_values) {
        if (!differs(usual, {&tried, true, value}, whole == end)) continue;
        // It may have read the clock.
        if (differs(usual, {&tried}, false)) return presume(tried);
        for (const Suspicion* it = tried.suspicions; it < end; it++)
            if (differs(usual, {&tried, true, value, it->finding.return_address}, !it->is_whole)) return &it->finding;
        // Several reads may matter only together. Or else it was padding that made the difference.
        if (differs(usual, {&tried, true, value}, true)) return &(whole < end ? whole : tried.suspicions)->finding;
    }
    return nullptr;
}

inline void run_trials() {
    Grid& grid = *checker->check->grid;
    const Finding* earliest = nullptr;
    Word position = ~Word(0);
    for (Case* tried = grid.cases; tried < grid.cases + grid.case_count; tried++) {
        if (tried->position > position) continue;
        undo(tried->journal, tried->events);
        const Finding* culprit = tried->is_repeatable ? find_culprit(*tried) : presume(*tried);
        redo(tried->journal, tried->events);
        if (culprit) earliest = culprit, position = tried->position;
    }
    if (earliest) checker->check->finding = *earliest;
}

}  // namespace __polygpu

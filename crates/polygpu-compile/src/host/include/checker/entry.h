// What the library calls: it runs some of a launch's blocks, or at its end the trials.

namespace __polygpu {

// Lets the other threads that run the launch find this one's checker.
static void join_grid() {
    Grid& grid = *checker->check->grid;
    for (const Grid::Member* it = load(grid.members); it; it = it->next)
        if (it->checker == checker) return;
    Grid::Member* member = try_take<Grid::Member>(1);
    if (!member) out_of_memory();
    member->checker = checker;
    do member->next = load(grid.members);
    while (!replace(grid.members, member->next, member));
}

__attribute__((noinline)) static void run_shuffled(Word count) {
    Check& check = *checker->check;
    join_grid();
    for (; count && check.position < __atomic_load_n(check.failed_at, __ATOMIC_RELAXED); count--) {
        checker->journal_end = checker->journal;
        begin_block(check.block);
        run_threads();
        end_block();
        if (checker->suspected.count || checker->suspected.contested_count) file_case();
        check.position++;
        check.block += check.step - (check.block >= check.blocks - check.step ? check.blocks : 0);
    }
}

static void set_up(Check& check, const Kernel* kernel) {
    checker->check = &check, checker->kernel = kernel, checker->trial = nullptr;
    store(checker->grid, (const Grid*)check.grid);
    checker->block_span = span_for(check.blocks);
    checker->is_large = check.blocks > 1024;
    checker->static_shared = {};
    if (check.variable_count) {
        const Variable &first = check.variables[0], &last = check.variables[check.variable_count - 1];
        // A cell stands for four aligned bytes.
        ptrdiff_t start = first.offset & ~ptrdiff_t(3);
        checker->static_shared = {(char*)&threadIdx + start, size_t(last.offset - start) + last.bytes};
    }
    checker->dynamic_shared = {(char*)launch->dynamic_shared, check.dynamic_bytes};
    checker->static_cells = check.static_cells, checker->dynamic_cells = check.dynamic_cells;
    checker->until_poll = Checker::accesses_between_polls;
    checker->rank = checker->suspected.contested_count = 0;
    checker->block.first_used = nullptr;
    for (auto& row : checker->recent)
        for (Recent& known : row) known = {~size_t(0), Recent::max_size};

    static thread_local bool is_poisoned;
    if (!is_poisoned) poison_variables(check.variables, check.variables + check.variable_count);
    is_poisoned = true;

    unsigned size = blockDim.x * blockDim.y * blockDim.z;
    Word random = check.seed;
    shuffle(checker->warp_order, Block::warp_capacity, (size + warpSize - 1) / warpSize, random, check.moves_all);
    shuffle(checker->lane_order, warpSize, size, random, check.moves_all);
}

__attribute__((noinline)) static void run_blocks(const Launch* given, Word, Word count) {
    // The caller has its own use for the register.
    Checker* volatile callers_checker = checker;

    // The scheduler starts each thread through the checker.
    Kernel kernel = *given->kernel;
    Launch own = *given;
    kernel.run_threads = run_thread;
    own.kernel = &kernel;
    launch = &own;
    gridDim = own.grid;
    blockDim = own.block;

    Check& check = *(Check*)own.check;
    checker = check.checker;
    set_up(check, given->kernel);
    if (check.runs_trials) {
        run_trials();
    } else {
        Exit exit;
        if (libc::setjmp(&exit.buffer)) end_block();
        else run_shuffled(count);
    }
    checker = callers_checker;
}

}  // namespace __polygpu

extern "C" __attribute__((visibility("default"))) const __polygpu::Module __polygpu_module = {
    POLYGPU_ABI_VERSION, POLYGPU_DEVICE_WARP_SIZE, __polygpu::enter_image<__polygpu::run_blocks>};

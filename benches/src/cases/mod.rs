//! The cases, one module a subject.

mod alloc;
mod burst;
mod busy;
mod calls;
mod candle;
pub mod compile;
mod copy;
mod decode;
mod fill;
mod gemm;
mod graph;
mod headers;
mod host;
mod large_graph;
mod launch;
mod launcher;
mod level;
mod load;
mod overlap;
pub mod probe;
mod server;
mod sleep;
mod step;
pub mod trace;
mod turns;
mod vmm;

use anyhow::Result;

use crate::measure::Row;
use crate::rig::Rig;

/// Takes the case's own name.
type Case = fn(&Rig, &str) -> Result<Vec<Row>>;

pub const ALL: &[(&str, Case)] = &[
    ("launch", launch::one_thread),
    ("launch_threads", launch::eight_threads),
    ("launch_dynamic", launch::dynamic),
    ("launch_burst", burst::recurring),
    ("launch_burst_mixed", burst::mixed),
    ("launch_burst_transfers", burst::with_transfers),
    ("launch_start", burst::start),
    ("launch_latency", turns::latency),
    ("launcher_call", launcher::call),
    ("launcher_kernel", launcher::kernel),
    ("ping_pong", turns::ping_pong),
    ("kernel_lookup", calls::kernel_lookup),
    ("call", calls::others),
    ("capture", large_graph::capture),
    ("replay_queue", large_graph::replay_queue),
    ("graph_replay", graph::replay),
    ("graph_update", graph::update),
    ("graph_step_135m", step::small),
    ("graph_step_1b", step::medium),
    ("graph_step_8b", step::large),
    ("graph_pool_bytes", graph::pool_bytes),
    ("graph_capture", graph::capture),
    ("gemm_large", gemm::large),
    ("gemm_small", gemm::small),
    ("gemm_row_small", gemm::row_small),
    ("gemm_row_large", gemm::row_large),
    ("gemm_tiled", gemm::tiled),
    ("candle_135m", candle::step),
    ("candle_1b", candle::step),
    ("candle_135m_q4k", candle::step),
    ("candle_1b_q4k", candle::step),
    ("candle_bert_1", candle::step),
    ("candle_bert_64", candle::step),
    ("candle_training", candle::step),
    ("candle_first_token_cold", candle::first_token_cold),
    ("candle_first_token_warm", candle::first_token_warm),
    ("compile_warm", compile::warm),
    ("compile_cold", compile::cold),
    ("headers", headers::float16),
    ("host_add", host::add),
    ("host_matvec", host::matvec),
    ("host_matmul", host::matmul),
    ("probe_absent", probe::absent),
    ("alloc_free", alloc::free),
    ("alloc_launch_free", alloc::launch_and_free),
    ("alloc_free_sync", alloc::free_and_synchronize),
    ("alloc_decode", decode::allocations),
    ("alloc_trace", trace::time),
    ("alloc_trace_bytes", trace::bytes),
    ("alloc_trace_bytes_unpaged", trace::bytes_without_pages),
    ("busy_request", busy::request),
    ("upload", copy::upload),
    ("upload_many", load::many),
    ("load_file", load::file),
    ("download", copy::download),
    ("download_new", copy::download_new),
    ("download_threads", copy::download_threads),
    ("copy", copy::sizes),
    ("copy_2cores", copy::sizes_on_two_cores),
    ("fill_wide", fill::wide),
    ("pipeline", overlap::pipeline),
    ("await_launch", overlap::await_launch),
    ("vmm_map", vmm::map),
    ("grow", vmm::grow),
    ("level", level::operations),
    ("sleep_first", sleep::first),
    ("sleep_again", sleep::again),
    ("wake", sleep::wake),
];

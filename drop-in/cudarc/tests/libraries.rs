//! Products, random numbers and collectives, on the backend that `POLYGPU_BACKEND` names.

use cudarc::driver::CudaContext;

type Result = std::result::Result<(), Box<dyn std::error::Error>>;

#[cfg(feature = "cublas")]
#[test]
fn products_take_columns_transposes_and_gaps() -> Result {
    use cudarc::cublas::sys::cublasOperation_t::{CUBLAS_OP_N, CUBLAS_OP_T};
    use cudarc::cublas::{CudaBlas, Gemm, GemmConfig, Gemv, GemvConfig};

    let stream = CudaContext::new(0)?.new_stream()?;
    let blas = CudaBlas::new(stream.clone())?;
    // Two rows, and three columns.
    let a = stream.clone_htod(&[1.0f32, 4.0, 2.0, 5.0, 3.0, 6.0])?;
    let (x, mut c) =
        (stream.clone_htod(&[1.0f32, 0.0, 10.0, 0.0, 100.0])?, stream.clone_htod(&[1.0f32; 4])?);
    let square = GemmConfig {
        transa: CUBLAS_OP_N,
        transb: CUBLAS_OP_T,
        m: 2,
        n: 2,
        k: 3,
        alpha: 1.0,
        lda: 2,
        ldb: 2,
        beta: 2.0,
        ldc: 2,
    };
    let vector = GemvConfig {
        trans: CUBLAS_OP_N,
        m: 2,
        n: 3,
        alpha: 1.0,
        lda: 2,
        incx: 2,
        beta: 0.0,
        incy: 3,
    };
    // SAFETY: each result fits, or is refused.
    unsafe {
        blas.gemm(square, &a, &a, &mut c)?;
        assert_eq!(stream.clone_dtoh(&c)?, [16.0, 34.0, 34.0, 79.0]);
        blas.gemv(vector, &a, &x, &mut c)?;
        assert_eq!(stream.clone_dtoh(&c)?, [321.0, 34.0, 34.0, 654.0]);
        blas.gemv(GemvConfig { trans: CUBLAS_OP_T, incy: 1, ..vector }, &a, &x, &mut c)?;
        assert_eq!(stream.clone_dtoh(&c)?, [41.0, 52.0, 63.0, 654.0]);
        let error = blas.gemm(GemmConfig { k: 4, ..square }, &a, &a, &mut c).unwrap_err();
        assert!(error.to_string().contains("needs 8"), "{error}");
    }
    Ok(())
}

#[cfg(feature = "curand")]
#[test]
fn a_seed_gives_the_same_bits_on_every_device() -> Result {
    const COUNT: usize = 20_001;
    let stream = CudaContext::new(0)?.new_stream()?;
    let mut generator = cudarc::curand::CudaRng::new(0, stream.clone())?;
    let (mut narrow, mut wide) =
        (stream.alloc_zeros::<f32>(COUNT)?, stream.alloc_zeros::<f64>(COUNT)?);
    generator.fill_with_uniform(&mut narrow)?;
    // The first word that Philox's authors give for a key and a counter of zero.
    assert_eq!(
        stream.clone_dtoh(&narrow)?[0],
        ((0x6627e8d5u32 >> 8) + 1) as f32 / (1 << 24) as f32
    );

    generator.set_seed(7)?;
    generator.fill_with_normal(&mut narrow, 3.0, 2.0)?;
    generator.set_offset(0)?;
    generator.fill_with_log_normal(&mut wide, 3.0, 2.0)?;
    let (narrow, wide) = (stream.clone_dtoh(&narrow)?, stream.clone_dtoh(&wide)?);
    assert!(narrow.iter().zip(&wide).all(|(&it, other)| (f64::from(it) - other.ln()).abs() < 0.01));
    let moment = |power| {
        narrow.iter().map(|&it| (f64::from(it) / 2.0 - 1.5).powi(power)).sum::<f64>() / COUNT as f64
    };
    assert!(
        moment(1).abs() < 0.03 && (moment(2) - 1.0).abs() < 0.04 && (moment(4) - 3.0).abs() < 0.3
    );
    let bits =
        narrow.iter().map(|it| it.to_bits().into()).chain(wide.iter().map(|it| it.to_bits()));
    assert_eq!(
        bits.fold(0u64, |sum, it| sum.wrapping_mul(31).wrapping_add(it)),
        13300020839071020747
    );
    Ok(())
}

#[cfg(feature = "nccl")]
#[test]
fn one_thread_drives_two_ranks_in_a_group() -> Result {
    use cudarc::nccl::{Comm, ReduceOp, group_end, group_start};

    if CudaContext::device_count()? < 2 {
        eprintln!("skipped: it needs two devices");
        return Ok(());
    }
    let streams = [CudaContext::new(0)?.new_stream()?, CudaContext::new(1)?.new_stream()?];
    let ranks = Comm::from_devices(streams.to_vec())?;
    let mut results = Vec::new();
    group_start()?;
    for (comm, stream) in ranks.iter().zip(&streams) {
        let input = stream.clone_htod(&[1 + comm.rank() as i32, 10])?;
        let (mut all, mut reduced) = (stream.alloc_zeros::<i32>(6)?, input.try_clone()?);
        comm.all_gather(&input, &mut all.slice_mut(..4))?;
        comm.broadcast(Some(&input), &mut all.slice_mut(4..), 1)?;
        comm.group().reduce_in_place(reduced.as_view_mut(), &ReduceOp::Sum, 0)?;
        results.push((all, reduced));
    }
    group_end()?;
    for ((all, reduced), expected) in results.into_iter().zip([[3, 20], [2, 10]]) {
        assert_eq!(
            (Vec::try_from(all)?, Vec::try_from(reduced)?),
            (vec![1, 10, 2, 10, 2, 10], expected.to_vec())
        );
    }
    assert!(group_end().is_err());
    Ok(())
}

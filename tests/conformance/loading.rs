//! Ranges of files, and batches of uploads.

use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind};

use polygpu::{AsViewMut, DataFile, ErrorKind, TransferOptions, Uploads};
use tempfile::NamedTempFile;

use crate::harness::*;

tests![
    a_range_of_a_file_loads_from_any_offset,
    a_batch_of_all_sizes_and_kinds_arrives_whole,
    a_batch_of_neighbours_writes_nothing_between_its_targets,
    a_batch_comes_after_the_work_on_its_targets,
    progress_rises_to_the_total,
    a_short_or_unreadable_file_is_an_error_that_names_it,
    a_file_that_is_cut_short_later_is_an_error_too,
    a_batch_loads_a_sleeping_pool_while_it_is_awake,
    a_report_that_panics_or_misbehaves_harms_nothing,
    threads_load_at_the_same_time,
];

fn saved(bytes: &[u8]) -> Outcome<(NamedTempFile, DataFile)> {
    let mut written = tempfile::Builder::new().prefix("weights é ").tempfile()?;
    written.write_all(bytes)?;
    let file = DataFile::open(written.path())?;
    Ok((written, file))
}

fn bytes(len: usize) -> Vec<u8> {
    bytemuck::cast_slice(&pattern(9, len.div_ceil(4)))[..len].to_vec()
}

fn a_range_of_a_file_loads_from_any_offset(fx: &Fixture) -> Outcome {
    let (stream, all) = (fx.stream()?, bytes(sized(40, 3) * MIB + 3));
    let (_written, file) = saved(&all)?;
    for (offset, len) in [(0, 0), (all.len(), 0), (1, 1), (4093, 70_000), (3, all.len() / 4)] {
        let loaded = stream.load::<u32>(&file, offset as u64, len)?;
        assert_same(
            bytemuck::cast_slice(&stream.download(&loaded)?),
            &all[offset..offset + 4 * len],
        );
    }
    Ok(())
}

fn a_batch_of_all_sizes_and_kinds_arrives_whole(fx: &Fixture) -> Outcome {
    fx.isolated(|| {
        let (stream, all) = (fx.stream()?, bytes(sized(24, 2) * MIB));
        let (_written, file) = saved(&all)?;
        let sizes =
            random(4, sized(400, 30), |it| (1 << it.u32(..sized(22, 19))) + it.usize(..3) - 1);
        let starts = random(5, sizes.len(), |it| it.usize(..all.len() / 2));
        let starved = TransferOptions::new().staging_bytes(0);
        for options in
            [TransferOptions::new().threads(4), TransferOptions::new().threads(1), starved]
        {
            fx.context.set_transfer_options(&options)?;
            let mut parts =
                stream.zeros::<u8>(sizes.iter().sum())?.into_parts(sizes.iter().copied())?;
            let (mut pinned, mut halves) =
                (fx.context.alloc_pinned::<u8>(MIB + 1)?, stream.zeros::<u8>(6)?);
            let (low, high) = halves.as_view_mut().split_at(2)?;
            let mut uploads = Uploads::new();
            for (index, (part, &start)) in parts.iter_mut().zip(&starts).enumerate() {
                match index % 2 {
                    0 => uploads.file(&file, start as u64, part)?,
                    _ => uploads.slice(&all[start..start + sizes[index]], part)?,
                };
            }
            uploads.file(&file, 7, &mut pinned)?.slice(&[1, 2], low)?.file(&file, 0, high)?;
            stream.upload_all(uploads)?;
            for (part, &start) in parts.iter().zip(&starts) {
                assert_same(&stream.download(part)?, &all[start..start + part.len()]);
            }
            assert_same(&pinned.read()?, &all[7..MIB + 8]);
            assert_eq!(stream.download(&halves)?, [&[1, 2], &all[..4]].concat());
        }
        Ok(stream.upload_all(Uploads::new())?)
    })
}

fn a_batch_of_neighbours_writes_nothing_between_its_targets(fx: &Fixture) -> Outcome {
    let (stream, all, mut rng) = (fx.stream()?, bytes(MIB), fastrand::Rng::with_seed(4));
    let mut expected: Vec<_> =
        (0..sized(300, 60)).map(|_| vec![7u8; rng.usize(2..40_000)]).collect();
    let mut buffers = expected.iter().map(|it| stream.upload(it)).collect::<Result<Vec<_>, _>>()?;
    let mut uploads = Uploads::new();
    for (buffer, expected) in buffers.iter_mut().zip(&mut expected) {
        // Most are whole. The others lack their first byte, their last, or all.
        let len = expected.len();
        let range = [1..len, 0..len - 1, 0..0].get(rng.usize(..9)).cloned().unwrap_or(0..len);
        let source = &all[rng.usize(..MIB - len)..][..range.len()];
        expected[range.clone()].copy_from_slice(source);
        uploads.slice(source, buffer.slice_mut(range)?)?;
    }
    stream.upload_all(uploads)?;
    for (buffer, expected) in buffers.iter().zip(&expected) {
        assert_same(&stream.download(buffer)?, expected);
    }
    Ok(())
}

fn a_batch_comes_after_the_work_on_its_targets(fx: &Fixture) -> Outcome {
    let (kernels, slow, stream) = (fx.basic()?, fx.stream()?, fx.stream()?);
    let (mut target, mut copy) = (slow.upload(&[1u32])?, slow.zeros(1)?);
    kernels.slow_copy(&slow, &target, &mut copy)?;
    let mut uploads = Uploads::new();
    uploads.slice(&[2], &mut target)?;
    stream.upload_all(uploads)?;
    assert_eq!([slow.download(&copy)?, slow.download(&target)?], [[1], [2]]);
    assert_error(
        Uploads::new().slice(&[1, 2], &mut target),
        ErrorKind::InvalidArgument,
        &["2 elements"],
    );
    let captured = fx.context.capture(|capture| capture.upload_all(Uploads::new()));
    assert_error(captured, ErrorKind::InvalidState, &["graph"]);
    Ok(())
}

fn progress_rises_to_the_total(fx: &Fixture) -> Outcome {
    let (stream, all, mut reports) = (fx.stream()?, bytes(sized(96, 6) * MIB), Vec::new());
    let (mut buffer, total) = (stream.alloc(all.len())?, all.len() as u64);
    let mut uploads = Uploads::new();
    uploads.slice(&all, &mut buffer)?.on_progress(|done, total| reports.push((done, total)));
    stream.upload_all(uploads)?;
    assert!(reports.is_sorted() && reports.iter().all(|report| report.1 == total), "{reports:?}");
    assert!(reports.len() > 1 && reports.ends_with(&[(total, total)]), "{reports:?}");
    Ok(())
}

fn a_short_or_unreadable_file_is_an_error_that_names_it(fx: &Fixture) -> Outcome {
    let (stream, (written, file)) = (fx.stream()?, saved(&[0; 10])?);
    let name = written.path().display().to_string();
    for (offset, len) in [(0, 11), (8, 3), (11, 0), (u64::MAX, 1), (0, 1 << 50)] {
        assert_error(
            stream.load::<u8>(&file, offset, len),
            ErrorKind::Io,
            &[&name, "it has 10 bytes"],
        );
    }
    let missing = assert_error(DataFile::open(format!("{name}.gone")), ErrorKind::Io, &[&name]);
    let cause =
        std::error::Error::source(&missing).and_then(|it| it.downcast_ref::<std::io::Error>());
    assert_eq!(cause.map(std::io::Error::kind), Some(std::io::ErrorKind::NotFound));
    let folder = std::env::temp_dir().display().to_string();
    assert_error(DataFile::open(&folder), ErrorKind::InvalidArgument, &[&folder, "regular file"]);
    Ok(())
}

fn a_file_that_is_cut_short_later_is_an_error_too(fx: &Fixture) -> Outcome {
    let (stream, (written, file)) = (fx.stream()?, saved(&bytes(5 * MIB))?);
    written.as_file().set_len(3 * MIB as u64 + 1)?;
    let name = written.path().display().to_string();
    assert_error(stream.load::<u8>(&file, 0, 5 * MIB), ErrorKind::Io, &[&name]);
    assert_same(&stream.download(&stream.load::<u8>(&file, 0, MIB)?)?, &bytes(MIB));
    Ok(())
}

fn a_batch_loads_a_sleeping_pool_while_it_is_awake(fx: &Fixture) -> Outcome {
    fx.page()?;
    let (stream, pool, all) = (fx.stream()?, fx.context.sleeping_pool()?, bytes(3 * MIB));
    let ((_written, file), mut weights) = (saved(&all)?, pool.alloc::<u8>("weights", all.len())?);
    stream.load_into(&file, 0, &mut weights)?;
    pool.sleep(&["weights"])?;
    assert_error(stream.load_into(&file, 0, &mut weights), ErrorKind::InvalidState, &["asleep"]);
    pool.wake_all()?;
    assert_same(&stream.download(&weights)?, &all);
    Ok(())
}

fn a_report_that_panics_or_misbehaves_harms_nothing(fx: &Fixture) -> Outcome {
    fx.page()?;
    fx.isolated(|| {
        let (stream, pool, all) =
            (fx.stream()?, fx.context.sleeping_pool()?, bytes(sized(32, 2) * MIB));
        let mut weights = pool.alloc::<u8>("weights", all.len())?;
        let mut uploads = Uploads::new();
        uploads.slice(&all, &mut weights)?.on_progress(|_, _| {
            assert_error(pool.sleep(&[]), ErrorKind::InvalidState, &["copying into it"]);
            std::panic::panic_any("on purpose")
        });
        let panic = catch_unwind(AssertUnwindSafe(|| stream.upload_all(uploads))).unwrap_err();
        assert_eq!(panic.downcast_ref(), Some(&"on purpose"));
        stream.fill(&mut weights, 1)?;
        assert_same(&stream.download(&weights)?, &vec![1; all.len()]);
        Ok(())
    })
}

fn threads_load_at_the_same_time(fx: &Fixture) -> Outcome {
    let all = bytes(sized(24, 2) * MIB);
    let (_written, file) = saved(&all)?;
    on_threads(|id| {
        let (stream, offset) = (fx.stream()?, id as usize * 1001);
        let loaded = stream.load::<u8>(&file, offset as u64, all.len() - offset)?;
        assert_same(&stream.download(&loaded)?, &all[offset..]);
        Ok(())
    })
}

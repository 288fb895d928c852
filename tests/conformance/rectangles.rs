//! Two-dimensional copies.

use polygpu::{AsViewMut, Copy2d, ErrorKind, Stream};

use crate::harness::*;

tests![
    rectangles_with_odd_pitches_copy_in_each_direction,
    a_rectangle_that_does_not_fit_changes_nothing
];

const LEN: usize = 20_000;

fn check_shapes(
    stream: &Stream,
    source: &mut impl AsViewMut<Element = u16>,
    target: &mut impl AsViewMut<Element = u16>,
) -> Outcome {
    let data = random(70, LEN, |generator| generator.u16(..));
    stream.upload_into(&data, source)?;
    for (width, rows, source_pitch, target_pitch) in [
        (1, 1, 1, 1),
        (1, 97, 3, 7),
        (13, 11, 13, 17),
        (13, 11, 19, 13),
        (1025, 9, 1031, 2049),
        (7, 1, usize::MAX, usize::MAX),
        (0, 5, 3, 3),
        (5, 0, 5, 5),
    ] {
        let (from, to, mut expected) = (3, 5, vec![1; LEN]);
        for row in 0..rows {
            expected[to + row * target_pitch..][..width]
                .copy_from_slice(&data[from + row * source_pitch..][..width]);
        }
        let shape = Copy2d::new(width, rows).source_pitch(source_pitch).target_pitch(target_pitch);
        stream.fill(target, 1)?;
        stream.copy_2d(
            &source.as_view().slice(from..)?,
            &mut target.as_view_mut().slice_mut(to..)?,
            shape,
        )?;
        assert_same(&stream.download(target)?, &expected);
    }
    Ok(())
}

fn rectangles_with_odd_pitches_copy_in_each_direction(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (device, pinned) = (|| stream.alloc(LEN), || fx.context.alloc_pinned(LEN));
    check_shapes(&stream, &mut device()?, &mut device()?)?;
    check_shapes(&stream, &mut pinned()?, &mut device()?)?;
    check_shapes(&stream, &mut device()?, &mut pinned()?)?;
    check_shapes(&stream, &mut pinned()?, &mut pinned()?)
}

fn a_rectangle_that_does_not_fit_changes_nothing(fx: &Fixture) -> Outcome {
    let stream = fx.stream()?;
    let (source, mut target) = (stream.upload(&[1u32; 10])?, stream.zeros(10)?);
    let shape = Copy2d::new(2, 3);
    for (shape, mention) in [
        (shape.source_pitch(1), "source's pitch"),
        (shape.target_pitch(0), "target's pitch"),
        (shape.source_pitch(5), "12 elements of the source"),
        (shape.target_pitch(5), "12 elements of the target"),
        (shape.target_pitch(usize::MAX), "of the target"),
        (Copy2d::new(usize::MAX, usize::MAX), "of the source"),
    ] {
        assert_error(
            stream.copy_2d(&source, &mut target, shape),
            ErrorKind::InvalidArgument,
            &[mention],
        );
    }
    assert_eq!(stream.download(&target)?, [0; 10]);
    // The last row needs no padding.
    stream.copy_2d(&source, &mut target, shape.source_pitch(4).target_pitch(4))?;
    assert_eq!(stream.download(&target)?, [1, 1, 0, 0, 1, 1, 0, 0, 1, 1]);
    Ok(())
}

//! candle's own kernels, unmodified, against references in `f64`.
//!
//! `POLYGPU_TEST_CANDLE` names the `src` folder of candle-kernels 0.11.1. `cargo xtask candle`
//! fetches that crate and runs these tests.

use std::path::PathBuf;

use polygpu::{
    Argument, Buffer, CompileOptions, Dynamic, F8E4M3, Launch, Module, Pod, Stream, bf16, f16,
};

use crate::harness::*;

tests![softmax_rms_norm_and_rope, casts, index_select, arg_sort, quantized_matrix_vector_products,];

/// An element type, as candle's kernels name it.
trait Float: Pod + Into<f64> {
    const NAME: &str;
    /// The distance from 1 to the next value.
    const EPSILON: f64;
    fn nearest(value: f32) -> Self;
}

macro_rules! floats {
    ($($type:ty: $name:literal, $bits:literal, $nearest:expr;)*) => {$(
        impl Float for $type {
            const NAME: &str = $name;
            const EPSILON: f64 = 1.0 / (1 << $bits) as f64;
            fn nearest(value: f32) -> Self {
                $nearest(value)
            }
        }
    )*};
}

floats! {
    f32: "f32", 23, std::convert::identity;
    f16: "f16", 10, f16::from_f32;
    bf16: "bf16", 7, bf16::from_f32;
    F8E4M3: "f8_e4m3", 3, F8E4M3::from_f32;
}

/// Calls a generic method for each of the three types.
macro_rules! each_float {
    ($file:expr, $method:ident) => {
        $file.$method::<f32>().and($file.$method::<f16>()).and($file.$method::<bf16>())
    };
}

fn softmax_rms_norm_and_rope(fx: &Fixture) -> Outcome {
    let file = File::compile(fx, "reduce.cu")?;
    each_float!(file, softmax).and(each_float!(file, rms_norm)).and(each_float!(file, rope))
}

fn casts(fx: &Fixture) -> Outcome {
    let file = File::compile(fx, "cast.cu")?;
    each_float!(file, casts_from)
}

fn index_select(fx: &Fixture) -> Outcome {
    let file = File::compile(fx, "indexing.cu")?;
    each_float!(file, index_select)
}

fn arg_sort(fx: &Fixture) -> Outcome {
    let file = File::compile(fx, "sort.cu")?;
    each_float!(file, arg_sort)
}

fn quantized_matrix_vector_products(fx: &Fixture) -> Outcome {
    let file = File::compile(fx, "quantized.cu")?;
    file.matrix_vector("q4_K", "q4_k", q4_k_block)?;
    file.matrix_vector("q8_0", "q8_0_cuda", q8_0_block)
}

const ROWS: usize = 6;
const COLUMNS: usize = 200;

/// One of candle's files, compiled.
struct File {
    module: Module,
    stream: Stream,
}

impl File {
    fn compile(fx: &Fixture, name: &str) -> Outcome<Self> {
        let folder = std::env::var_os("POLYGPU_TEST_CANDLE").map(PathBuf::from);
        let folder = folder.ok_or(Stop::Skipped("POLYGPU_TEST_CANDLE is not set".into()))?;
        let options = CompileOptions::new();
        Ok(Self {
            module: fx.context.compile_file(folder.join(name), &options)?,
            stream: fx.stream()?,
        })
    }

    /// Runs the kernel `name`, and gives the `len` elements that it wrote. They go at position `at`
    /// among the other `arguments`.
    fn run<T: Pod>(
        &self,
        name: &str,
        launch: Launch,
        arguments: &[Argument<'_>],
        (at, len): (usize, usize),
    ) -> Outcome<Vec<T>> {
        let output = self.stream.zeros::<T>(len)?;
        let arguments = [&arguments[..at], &[Argument::writes(&output)], &arguments[at..]].concat();
        // SAFETY: each caller passes the sizes of its own buffers, and the shape that candle uses.
        unsafe { self.stream.launch(&self.module.kernel::<Dynamic>(name)?, launch, &arguments)? };
        Ok(self.stream.download(&output)?)
    }

    /// Seeded values between -`range` and `range`, on the device and exactly.
    fn values<T: Float>(
        &self,
        seed: u64,
        len: usize,
        range: f32,
    ) -> Outcome<(Buffer<T>, Vec<f64>)> {
        let values =
            random(seed, len, |generator| T::nearest(range * (2.0 * generator.f32() - 1.0)));
        Ok((self.stream.upload(&values)?, values.into_iter().map(Into::into).collect()))
    }

    fn softmax<T: Float>(&self) -> Outcome {
        let (input, x) = self.values::<T>(1, ROWS * COLUMNS, 2.0)?;
        let arguments = [Argument::reads(&input), Argument::value(COLUMNS as i32)];
        let launch = Launch::new(ROWS as u32, [1, 32]);
        let got =
            self.run::<T>(&format!("softmax_{}", T::NAME), launch, &arguments, (1, x.len()))?;
        let expected = x.chunks(COLUMNS).flat_map(|row| {
            let sum: f64 = row.iter().map(|x| x.exp()).sum();
            row.iter().map(move |x| x.exp() / sum)
        });
        // They are far below 1, so it is the ratios that tell.
        let ratios: Vec<f64> =
            got.into_iter().zip(expected).map(|(got, it)| got.into() / it).collect();
        assert_close(&ratios, &vec![1.0; x.len()], 8.0 * T::EPSILON);
        Ok(())
    }

    fn rms_norm<T: Float>(&self) -> Outcome {
        let ((input, x), (weights, w)) =
            (self.values::<T>(2, ROWS * COLUMNS, 3.0)?, self.values::<T>(3, COLUMNS, 2.0)?);
        let expected = x.chunks(COLUMNS).flat_map(|row| {
            let scale = (row.iter().map(|x| x * x).sum::<f64>() / COLUMNS as f64 + 1e-5).sqrt();
            row.iter().zip(&w).map(move |(x, w)| x * w / scale)
        });
        let expected: Vec<f64> = expected.collect();
        // One warp, and 32 that meet in shared memory.
        for threads in [32u32, 1024] {
            let sizes = [COLUMNS as u32, threads].map(Argument::value);
            let inputs = [&input, &weights].map(Argument::reads);
            let arguments = [&inputs[..], &sizes, &[Argument::value(1e-5f32)]].concat();
            let (name, launch) =
                (format!("rmsnorm_{}", T::NAME), Launch::new(ROWS as u32, threads));
            assert_close(
                &self.run::<T>(&name, launch, &arguments, (1, x.len()))?,
                &expected,
                4.0 * T::EPSILON,
            );
        }
        Ok(())
    }

    fn rope<T: Float>(&self) -> Outcome {
        let (heads, tokens, width) = (3, 5, 64);
        let (input, x) = self.values::<T>(4, heads * tokens * width, 1.0)?;
        let (cosines, cos) = self.values::<T>(5, tokens * width / 2, 1.0)?;
        let (sines, sin) = self.values::<T>(6, tokens * width / 2, 1.0)?;
        let sizes = [heads, tokens * width, width, 0].map(|size| Argument::value(size as u32));
        let arguments = [&[&input, &cosines, &sines].map(Argument::reads)[..], &sizes].concat();
        let (name, launch) = (format!("rope_{}", T::NAME), Launch::linear(x.len() / 2));
        let expected = (0..x.len()).map(|i| {
            let (column, half) = (i % width, width / 2);
            let angle = i / width % tokens * half + column % half;
            let other = if column < half { -x[i + half] } else { x[i - half] };
            x[i] * cos[angle] + other * sin[angle]
        });
        let got = self.run::<T>(&name, launch, &arguments, (3, x.len()))?;
        assert_close(&got, &expected.collect::<Vec<_>>(), 2.0 * T::EPSILON);
        Ok(())
    }

    fn casts_from<T: Float>(&self) -> Outcome {
        self.cast::<T, f32>().and(self.cast::<T, f16>()).and(self.cast::<T, bf16>())?;
        self.cast::<T, F8E4M3>().and(self.cast::<F8E4M3, T>())
    }

    fn cast<From: Float, To: Float>(&self) -> Outcome {
        let (input, x) = self.values::<From>(7, 1000, 500.0)?;
        // No dimensions and no layout mean that it is contiguous.
        let sizes = [x.len(), 0, 0].map(Argument::value);
        let arguments = [&sizes[..], &[Argument::reads(&input)]].concat();
        let name = format!("cast_{}_{}", From::NAME, To::NAME);
        let got = self.run::<To>(&name, Launch::linear(x.len()), &arguments, (4, x.len()))?;
        let expected: Vec<f64> = x.iter().map(|&x| To::nearest(x as f32).into()).collect();
        assert_close(&got, &expected, 0.0);
        Ok(())
    }

    fn index_select<T: Float>(&self) -> Outcome {
        let (table, x) = self.values::<T>(8, ROWS * COLUMNS, 9.0)?;
        let rows = [4u32, 0, 5, 5, 2];
        let (ids, layout) =
            (self.stream.upload(&rows)?, self.stream.upload(&[ROWS, COLUMNS, COLUMNS, 1])?);
        let len = rows.len() * COLUMNS;
        let inputs = [Argument::reads(&layout), Argument::reads(&ids), Argument::reads(&table)];
        let sizes = [1, ROWS, rows.len(), COLUMNS].map(Argument::value);
        let arguments = [&[len, 2].map(Argument::value)[..], &inputs, &sizes].concat();
        let got = self.run::<T>(
            &format!("is_u32_{}", T::NAME),
            Launch::linear(len),
            &arguments,
            (5, len),
        )?;
        assert_close(&got, &rows.map(|row| &x[row as usize * COLUMNS..][..COLUMNS]).concat(), 0.0);
        Ok(())
    }

    fn arg_sort<T: Float>(&self) -> Outcome {
        let (input, x) = self.values::<T>(9, ROWS * COLUMNS, 100.0)?;
        let padded = COLUMNS.next_power_of_two() as u32;
        let arguments =
            [Argument::reads(&input), Argument::value(COLUMNS as u32), Argument::value(padded)];
        for (order, sign) in [("asc", 1.0), ("desc", -1.0)] {
            let launch = Launch::new(ROWS as u32, padded).shared_bytes(4 * padded as usize);
            let got = self.run::<u32>(
                &format!("asort_{order}_{}", T::NAME),
                launch,
                &arguments,
                (1, x.len()),
            )?;
            for (indices, row) in got.chunks(COLUMNS).zip(x.chunks(COLUMNS)) {
                assert!(
                    indices.is_sorted_by_key(|&index| sign * row[index as usize]),
                    "{indices:?}"
                );
                assert!((0..COLUMNS as u32).all(|index| indices.contains(&index)), "{indices:?}");
            }
        }
        Ok(())
    }

    /// Both of candle's routes: with the vector quantized to Q8_1 first, and with it as floats.
    fn matrix_vector(&self, quantized: &str, direct: &str, block: fn(u64) -> Block) -> Outcome {
        const WIDTH: usize = 1024;
        let count = ROWS * WIDTH / block(0).values.len();
        let blocks: Vec<_> = (0..count as u64).map(block).collect();
        let bytes: Vec<u8> = blocks.iter().flat_map(|block| block.bytes.clone()).collect();
        let weights: Vec<f64> = blocks.into_iter().flat_map(|block| block.values).collect();
        // Each 32 of these have the largest size 127/128, so Q8_1 holds them exactly.
        let mut y = random(10, WIDTH, |generator| f32::from(generator.i8(-127..)) / 128.0);
        y.iter_mut().step_by(32).for_each(|first| *first = 127.0 / 128.0);
        let dot = |row: &[f64]| row.iter().zip(&y).map(|(w, &y)| w * f64::from(y)).sum();
        let expected: Vec<f64> = weights.chunks(WIDTH).map(dot).collect();

        let (matrix, vector) = (self.stream.upload(&bytes)?, self.stream.upload(&y)?);
        let (width, rows) = (Argument::value(WIDTH as i32), Argument::value(ROWS as i32));
        let (launch, arguments) =
            (Launch::new(WIDTH as u32 / 256, 256), [Argument::reads(&vector), width, width]);
        let q8_1 = self.stream.upload(&self.run::<u8>(
            "quantize_q8_1",
            launch,
            &arguments,
            (1, WIDTH / 32 * 36),
        )?)?;

        let arguments =
            [Argument::reads(&matrix), Argument::reads(&q8_1), width, rows, width, rows];
        let (name, launch) =
            (format!("mul_mat_vec_{quantized}_q8_1_cuda1"), Launch::new(ROWS as u32, [32, 4]));
        assert_close(&self.run::<f32>(&name, launch, &arguments, (2, ROWS))?, &expected, 1e-4);

        // Two rows to a block, so that a wave of 64 lanes holds two different sums.
        let arguments = [Argument::reads(&matrix), Argument::reads(&vector), width, rows];
        let (name, launch) =
            (format!("dequantize_mul_mat_vec_{direct}"), Launch::new(ROWS as u32 / 2, [32, 2]));
        assert_close(&self.run::<f32>(&name, launch, &arguments, (2, ROWS))?, &expected, 1e-4);
        Ok(())
    }
}

/// A seeded block of GGUF's quantized weights, and what it stands for.
struct Block {
    bytes: Vec<u8>,
    values: Vec<f64>,
}

/// A scale, and 32 signed bytes.
fn q8_0_block(seed: u64) -> Block {
    let scale = f16::from_f32((seed % 7 + 1) as f32 / 700.0);
    let quants = random(seed, 32, |generator| generator.i8(..));
    Block {
        bytes: [&scale.to_le_bytes(), bytemuck::cast_slice(&quants)].concat(),
        values: quants.iter().map(|&quant| scale.to_f64() * f64::from(quant)).collect(),
    }
}

/// Two scales; a 6-bit factor and a 6-bit offset for each of eight groups; and 256 nibbles.
fn q4_k_block(seed: u64) -> Block {
    let [scale, offset_scale] = [(seed % 5 + 1) as f32 / 3000.0, 0.004].map(f16::from_f32);
    let packed = random(seed, 12 + 128, |generator| generator.u8(..));
    let (six_bits, nibbles) = packed.split_at(12);
    // Factors are field 0 and offsets field 1. Groups 4 to 7 keep their top bits above 0 to 3's.
    let field = |group: usize, field: usize| match group {
        0..4 => six_bits[4 * field + group] & 63,
        _ => {
            ((six_bits[group + 4] >> (4 * field)) & 15)
                | (six_bits[4 * field + group - 4] >> 6) << 4
        }
    };
    let value = |i: usize| {
        let (group, quant) = (i / 32, (nibbles[i / 64 * 32 + i % 32] >> (i / 32 % 2 * 4)) & 15);
        scale.to_f64() * f64::from(field(group, 0)) * f64::from(quant)
            - offset_scale.to_f64() * f64::from(field(group, 1))
    };
    Block {
        values: (0..256).map(value).collect(),
        bytes: [&scale.to_le_bytes(), &offset_scale.to_le_bytes(), &packed[..]].concat(),
    }
}

//! Compile options, and source files as people save them.

use std::fs;

use polygpu::{Backend, CompileOptions, ErrorKind, InOut, Launch, SourceFile};

use crate::compile::answer;
use crate::harness::*;

tests![
    headers_come_from_memory_first_and_then_from_each_folder,
    a_missing_header_is_named,
    templates_are_instantiated_and_found_by_name,
    an_instantiation_that_does_not_exist_is_an_error,
    a_flag_reaches_only_its_own_compiler,
    fast_maths_and_line_info_keep_answers_and_nan,
    malformed_options_are_refused,
    a_file_reads_the_same_however_it_was_saved,
    a_file_and_its_headers_compile_as_windows_saves_them,
    a_file_that_is_not_source_is_explained,
];

pub const GET_VALUE: &str =
    "#include \"value.h\"\nextern \"C\" __global__ void get(int* out) { *out = VALUE; }\n";

fn utf_16(text: &str, bytes: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(bytes).collect()
}

fn latin_1(text: &str) -> Vec<u8> {
    text.chars().map(|c| c as u8).collect()
}

fn headers_come_from_memory_first_and_then_from_each_folder(fx: &Fixture) -> Outcome {
    let (first, second) = (tempfile::tempdir()?, tempfile::tempdir()?);
    fs::write(first.path().join("value.h"), "#error the header in memory comes first\n")?;
    fs::write(first.path().join("tens.h"), "#define TENS 20\n")?;
    fs::write(second.path().join("tens.h"), "#error the first folder comes first\n")?;
    fs::write(second.path().join("ones.h"), "#define ONES 3\n")?;
    let value = "#include \"more/hundreds.h\"\n#include <tens.h>\n#include \"ones.h\"\n\
                 #include \"empty.h\"\n#define VALUE (HUNDREDS + TENS + ONES)";
    let options = (CompileOptions::new().include_dir(first.path()).include_dir(second.path()))
        .header("value.h", "#error it was replaced")
        .header("value.h", value)
        .header("empty.h", "")
        .header("more/hundreds.h", "\u{feff}#define HUNDREDS \\\r\n100\r\n");
    assert_eq!(answer(&fx.context.compile_with(GET_VALUE, &options)?, "get")?, 123);
    Ok(())
}

fn a_missing_header_is_named(fx: &Fixture) -> Outcome {
    assert_error(fx.context.compile(GET_VALUE), ErrorKind::Compile, &["value.h"]);
    Ok(())
}

const TEMPLATES: &str = "
template <class T, int N> __global__ void size(int* out) { *out = sizeof(T) * N; }
namespace ops { __global__ void nested(int* out) { *out = 7; } }";

fn templates_are_instantiated_and_found_by_name(fx: &Fixture) -> Outcome {
    let cases = [("size<float, 3>", 12), ("size<char,5>", 5), ("ops::nested", 7)];
    // Asking twice does no harm.
    let options = (cases.iter().chain(&cases))
        .fold(CompileOptions::new(), |options, (name, _)| options.instantiate(*name));
    let module = fx.context.compile_with(TEMPLATES, &options)?;
    for (name, expected) in cases {
        assert_eq!(answer(&module, name)?, expected, "{name}");
    }
    assert_error(module.kernel::<()>("size<double, 1>"), ErrorKind::NotFound, &["size<double"]);
    Ok(())
}

fn an_instantiation_that_does_not_exist_is_an_error(fx: &Fixture) -> Outcome {
    let options = CompileOptions::new().instantiate("absent<float>");
    assert_error(fx.context.compile_with(TEMPLATES, &options), ErrorKind::Compile, &["absent"]);
    Ok(())
}

fn a_flag_reaches_only_its_own_compiler(fx: &Fixture) -> Outcome {
    let flag = |backend| if backend == fx.backend { "-DVALUE=9" } else { "--no-such-flag" };
    let options = Backend::ALL.iter().fold(CompileOptions::new(), |options, &backend| {
        options.flag(backend, flag(backend)).header("value.h", "")
    });
    assert_eq!(answer(&fx.context.compile_with(GET_VALUE, &options)?, "get")?, 9);
    let refused = fx.context.compile_with(GET_VALUE, &options.flag(fx.backend, "--no-such-flag"));
    assert!(refused.is_err_and(|error| error.to_string().contains("no-such-flag")));
    Ok(())
}

fn fast_maths_and_line_info_keep_answers_and_nan(fx: &Fixture) -> Outcome {
    let source = r#"extern "C" __global__ void maths(float* x) {
        x[0] = sqrtf(x[0]) / 3.0f;
        x[1] = isnan(x[1]) ? 1.0f : 0.0f;
    }"#;
    let options = CompileOptions::new().fast_math(true).line_info(true);
    let kernel = fx.context.compile_with(source, &options)?.kernel::<(InOut<f32>,)>("maths")?;
    let stream = fx.stream()?;
    let mut x = stream.upload(&[4.0, f32::NAN])?;
    // SAFETY: the kernel uses two elements.
    unsafe { stream.launch(&kernel, Launch::new(1, 1), (&mut x,))? };
    assert_close(&stream.download(&x)?, &[2.0 / 3.0, 1.0], 1e-5);
    Ok(())
}

fn malformed_options_are_refused(fx: &Fixture) -> Outcome {
    let new = CompileOptions::new;
    let headers =
        ["", "../up.h", "/root.h", "a\\b.h"].map(|name| (new().header(name, ""), "header"));
    let others = [
        (new().instantiate(" "), "instantiation"),
        (new().instantiate("a\nb"), "line break"),
        (new().flag(fx.backend, "-DA\0"), "NUL"),
    ];
    for (options, mention) in headers.into_iter().chain(others) {
        assert_error(fx.context.compile_with("", &options), ErrorKind::InvalidArgument, &[mention]);
    }
    Ok(())
}

fn a_file_reads_the_same_however_it_was_saved(_: &Fixture) -> Outcome {
    let (text, file) = ("// Größe in µm\n#define A \\\n1\n", tempfile::NamedTempFile::new()?);
    let windows = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let saved = [
        text.into(),
        text.replace('\n', "\r").into(),
        utf_16(&windows, u16::to_le_bytes),
        utf_16(&windows, u16::to_be_bytes),
        windows.into(),
    ];
    for bytes in saved {
        fs::write(&file, &bytes)?;
        assert_eq!(SourceFile::read(&file)?.text(), text, "{bytes:?}");
    }
    fs::write(&file, latin_1(text))?;
    assert_eq!(SourceFile::read(&file)?.text(), text.replace(|c: char| !c.is_ascii(), "\u{fffd}"));
    Ok(())
}

fn a_file_and_its_headers_compile_as_windows_saves_them(fx: &Fixture) -> Outcome {
    let folder = tempfile::Builder::new().prefix("mes noyaux à l'été ").tempdir()?;
    let path = |name| folder.path().join(name);
    fs::write(
        path("größe 1.cu"),
        utf_16(&format!("\u{feff}// µm\r\n{GET_VALUE}"), u16::to_le_bytes),
    )?;
    fs::write(path("value.h"), "\u{feff}#pragma once\r\n#include \"old.h\" // µm\r\n")?;
    fs::write(path("old.h"), latin_1("/* Größe */ // é\r\n#define VALUE \\\r\n42\r\n"))?;
    let module = fx.context.compile_file(path("größe 1.cu"), &CompileOptions::new())?;
    assert_eq!(answer(&module, "get")?, 42);
    Ok(())
}

fn a_file_that_is_not_source_is_explained(_: &Fixture) -> Outcome {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("odd.cu");
    assert_error(SourceFile::read(&path), ErrorKind::Io, &["odd.cu"]);
    let cases: [(&[u8], _); 4] = [
        (b"i\0n\0t\0", "no byte order mark"),
        (b"\x7fELF\x02\x01\x01\0", "NUL"),
        (b"\xff\xfea\0b", "UTF-16"),
        (b"\xff\xfe\0\0", "UTF-32"),
    ];
    for (bytes, cause) in cases {
        fs::write(&path, bytes)?;
        assert_error(SourceFile::read(&path), ErrorKind::Compile, &["odd.cu", cause]);
    }
    fs::File::create(&path)?.set_len(65 << 20)?;
    assert_error(SourceFile::read(&path), ErrorKind::Io, &["odd.cu", "64 MiB"]);
    Ok(())
}

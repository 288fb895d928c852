//! What the types rule out. Each mistake has a twin that compiles, so that it fails for its reason.

macro_rules! program {
    ($fence:expr, $body:literal) => {
        concat!(
            "```", $fence, "\n",
            "use polygpu::*;\n",
            "fn f(s: Stream, k: Kernel<(u32, In<f32>, InOut<f32>)>, x: Buffer<f32>, mut y: Buffer<f32>,\n",
            "     ints: Buffer<i32>, mut pinned: HostBuffer<f32>, mut grows: GrowableBuffer<f32>,\n",
            "     mut graph: graph::Executable, token: graph::LaunchToken<(u32,)>, l: Launch) -> Result<()> {\n",
            $body, "; Ok(()) }\n```"
        )
    };
}

macro_rules! misuses {
    ($($name:ident, $code:ident: $wrong:literal, $right:literal;)*) => {$(
        #[doc = program!(concat!("compile_fail,", stringify!($code)), $wrong)]
        #[doc = program!("no_run", $right)]
        mod $name {}
    )*};
}

misuses! {
    a_launch_without_unsafe, E0133: "s.launch(&k, l, (1, &x, &mut y))?", "unsafe { s.launch(&k, l, (1, &x, &mut y))? }";
    a_missing_argument, E0277: "unsafe { s.launch(&k, l, (1, &x))? }", "unsafe { s.launch(&k, l, (1, &x, &mut y))? }";
    a_scalar_of_another_type, E0277: "unsafe { s.launch(&k, l, (1u64, &x, &mut y))? }", "unsafe { s.launch(&k, l, (1u32, &x, &mut y))? }";
    a_buffer_of_another_type, E0271: "unsafe { s.launch(&k, l, (1, &ints, &mut y))? }", "unsafe { s.launch(&k, l, (1, ints.as_view().cast()?, &mut y))? }";
    an_output_through_a_shared_borrow, E0277: "unsafe { s.launch(&k, l, (1, &x, &y))? }", "unsafe { s.launch(&k, l, (1, &x, &mut y))? }";
    an_output_that_is_also_an_input, E0502: "unsafe { s.launch(&k, l, (1, &y, &mut y))? }", "unsafe { s.launch(&k, l, (1, &x, &mut y))? }";
    an_update_with_other_arguments, E0277: "unsafe { graph.update(&token, l, (1.0f32,))? }", "unsafe { graph.update(&token, l, (1u32,))? }";
    a_replay_without_unsafe, E0133: "s.replay(&graph)?", "unsafe { s.replay(&graph)? }";
    loading_without_unsafe, E0133: "s.context().load(&[])?", "unsafe { s.context().load(&[])? }";
    elements_that_are_not_plain_bytes, E0277: "s.alloc::<bool>(1)?", "s.alloc::<u8>(1)?";
    a_copy_onto_itself, E0502: "s.copy(&y, &mut y)?", "s.copy(&x, &mut y)?";
    a_view_that_outlives_its_buffer, E0505: "let v = x.slice(..)?; drop(x); v.len()", "let v = x.slice(..)?; v.len(); drop(x)";
    a_view_across_a_resize, E0502: "let v = grows.slice(..)?; grows.resize(0)?; v.len()", "let v = grows.slice(..)?; v.len(); grows.resize(0)?";
    a_copy_from_memory_that_the_host_is_writing, E0502: "let g = pinned.write()?; s.copy(&pinned, &mut y)?; drop(g)", "let g = pinned.write()?; drop(g); s.copy(&pinned, &mut y)?";
    a_copy_into_memory_that_the_host_is_reading, E0502: "let g = pinned.read()?; s.copy(&x, &mut pinned)?; drop(g)", "let g = pinned.read()?; drop(g); s.copy(&x, &mut pinned)?";
    pinning_borrowed_memory, E0597: "let mut v = vec![0u8]; s.context().register::<u8, _>(&mut v)?", "let v = vec![0u8]; s.context().register::<u8, _>(v)?";
    a_capture_that_leaves_its_closure, E0521: "let mut kept = None; s.context().capture(|c| Ok(kept = Some(c)))?", "let mut kept = None; s.context().capture(|c| Ok(kept = Some(c.priority())))?";
    a_slice_of_shared_memory, E0599: "let b = s.context().alloc_shared::<u8>(1, &Default::default())?; b.read()?", "let b = s.context().alloc_shared::<u8>(1, &Default::default())?; s.download(&b)?";
    a_parameter_type_of_ones_own, E0277: "struct P; impl Parameter for P {}", "struct P; impl Clone for P { fn clone(&self) -> P { P } }";
}

//! Which backend a program gets.

use anyhow::Result;
use polygpu::{Backend, Context, ErrorKind, Launch, Runtime};
use polygpu_standin::scenario::{each, isolated, require_bare_machine, set_variable};
use polygpu_standin::{Spec, scenarios};

use crate::jobs::*;

scenarios![
    with_no_gpu_only_gpu_or_host_falls_back,
    a_broken_driver_is_an_error_and_no_reason_to_fall_back,
    a_working_vendor_serves_beside_a_broken_one,
    the_backend_variable_chooses_and_leaves_the_others_unopened,
    the_backend_variable_fails_on_an_unusable_or_unknown_backend,
    both_vendors_work_at_once_and_refuse_each_others_objects,
];

fn with_no_gpu_only_gpu_or_host_falls_back() -> Result<()> {
    let check = || {
        refused(Context::gpu(), ErrorKind::NoDevice, &["no GPU was found"]);
        assert_eq!(Context::gpu_or_host()?.device().backend(), Backend::Host);
        Ok(())
    };
    let empty = [Spec::cuda(13, 0), Spec::cuda(11, 8), Spec::hip(7, 2), Spec::hip(5, 7)];
    let mut specs = empty.map(|spec| Spec { gpus: &[], ..spec }).to_vec();
    specs.push(Spec { stub: true, ..Spec::cuda(13, 0) });
    each_on_bare_machine(&specs, |spec| spec.install("first").and_then(|_| check()))?;
    check()
}

fn a_broken_driver_is_an_error_and_no_reason_to_fall_back() -> Result<()> {
    let failing = VENDORS.map(|spec| Spec { init_status: 999, ..spec });
    each_on_bare_machine(&[failing, [Spec::cuda(11, 8), Spec::hip(5, 7)]].concat(), |spec| {
        let path = spec.install("first")?.path().to_string_lossy();
        refused(Context::gpu_or_host(), ErrorKind::Unavailable, &[&path]);
        Ok(())
    })
}

fn a_working_vendor_serves_beside_a_broken_one() -> Result<()> {
    require_bare_machine();
    Spec { init_status: 803, ..Spec::cuda(13, 0) }.install("first")?;
    Spec::hip(7, 2).install("first")?;
    assert_eq!(Context::gpu_or_host()?.device().backend(), Backend::Rocm);
    Ok(())
}

fn the_backend_variable_chooses_and_leaves_the_others_unopened() -> Result<()> {
    let choices = [
        ("", Backend::Cuda),
        ("cuda", Backend::Cuda),
        ("rocm", Backend::Rocm),
        ("host", Backend::Host),
    ];
    choices.into_iter().try_for_each(|(name, expected)| {
        isolated(|| {
            let drivers = [VENDORS[0].force()?.driver, VENDORS[1].force()?.driver];
            set_variable("POLYGPU_BACKEND", name);
            assert_eq!(Context::gpu()?.device().backend(), expected);
            for driver in drivers {
                assert_eq!(driver.is_mapped(), backend(driver.spec()) == expected);
            }
            Ok(())
        })
    })
}

fn the_backend_variable_fails_on_an_unusable_or_unknown_backend() -> Result<()> {
    each(&VENDORS, |spec| {
        spec.by_vendor(VENDORS[1], VENDORS[0]).force()?;
        Spec { gpus: &[], ..spec }.force()?;
        let setting = format!("POLYGPU_BACKEND={}", backend(spec));
        refused(Context::gpu_or_host(), ErrorKind::Unavailable, &[&setting, "no device"]);
        set_variable("POLYGPU_BACKEND", "metal");
        refused(
            Context::gpu_or_host(),
            ErrorKind::InvalidArgument,
            &["metal", "cuda, rocm or host"],
        );
        Ok(())
    })
}

fn both_vendors_work_at_once_and_refuse_each_others_objects() -> Result<()> {
    let start = |spec: Spec| -> Result<_> {
        spec.force()?;
        Ok(Saxpy::new(&Runtime::load(backend(spec))?.device(0)?.primary_context()?)?)
    };
    let (mut cuda, mut rocm) = (start(VENDORS[0])?, start(VENDORS[1])?);
    cuda.launch()?;
    rocm.launch()?;
    let mixtures = [
        cuda.stream.download(&rocm.y).map(drop),
        rocm.stream.copy(&cuda.x, &mut rocm.y),
        cuda.stream.wait_event(&rocm.stream.record()?),
        launch_bare(&rocm.stream, &cuda.kernel.module().kernel("nothing")?, Launch::linear(1)),
    ];
    for outcome in mixtures {
        refused(outcome, ErrorKind::WrongContext, &["cuda:0", "rocm:0"]);
    }
    rocm.launch()?;
    cuda.expect(5.0).and(rocm.expect(8.0))
}

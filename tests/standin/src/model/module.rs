//! Modules and their functions.

use polygpu_sys::cuda::*;

use super::kernels::Kernel;
use super::{Done, INVALID_VALUE, Row, State, Stop, forbid, require};

#[derive(Clone, Copy)]
pub(super) struct Function {
    pub module: u64,
    pub kernel: &'static Kernel,
    pub max_dynamic_shared: u32,
    /// It may have clusters of over 8 blocks.
    pub has_large_clusters: bool,
    pub cache: i32,
}

pub(super) const MAX_THREADS: u32 = 1024;

pub(super) const CALLS: &[Row] = &[
    ("cuModuleUnload hipModuleUnload", |s, a| {
        let context = s.current_or_dead()?;
        s.forbid_in_use(a.word(0))?;
        s.modules.remove(a.word(0), context)?;
        s.free_variable(a.word(0))?;
        s.functions.live.retain(|_, (_, function)| function.module != a.word(0));
        s.current().map(drop)
    }),
    ("cuModuleGetFunction hipModuleGetFunction", |s, a| {
        let (context, module, name) = (s.current()?, a.word(1), a.text(a.word(2))?);
        let kernels = &s.modules.get(module, context)?.kernels;
        let kernel = *kernels.iter().find(|kernel| kernel.name == name).ok_or(Stop::Status(500))?;
        let max_dynamic_shared = s.spec.by_vendor(48 << 10, s.max_shared());
        a.put(
            0,
            s.functions.add(
                context,
                Function {
                    module,
                    kernel,
                    max_dynamic_shared,
                    has_large_clusters: false,
                    cache: 0,
                },
            ),
        )
    }),
    ("cuFuncGetAttribute hipFuncGetAttribute", |s, a| {
        let cluster = s.function(a.word(2))?.kernel.cluster().unwrap_or_default();
        if let (false, axis @ 0..3) =
            (s.spec.is_hip(), a.int(1) - CU_FUNC_ATTRIBUTE_REQUIRED_CLUSTER_WIDTH.0)
        {
            return a.put(0, cluster[axis as usize]);
        }
        let attribute = [MAX_THREADS, 0, 0, 0, 32].get(a.int(1) as usize).copied();
        a.put(0, attribute.ok_or(Stop::Violation("the attribute is not modelled".into()))?)
    }),
    ("cuFuncSetAttribute", |s, a| {
        let (most, function) = (s.max_shared(), s.function(a.word(0))?);
        match CUfunction_attribute(a.int(1)) {
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES => {
                require(a.int(2) as u32 <= most, INVALID_VALUE)?;
                function.max_dynamic_shared = a.int(2) as u32;
            }
            CU_FUNC_ATTRIBUTE_NON_PORTABLE_CLUSTER_SIZE_ALLOWED => {
                function.has_large_clusters = a.int(2) != 0
            }
            _ => forbid(true, "the attribute is not modelled")?,
        }
        Ok(())
    }),
    ("cuFuncSetCacheConfig", |s, a| {
        require((0..4).contains(&a.int(1)), INVALID_VALUE)?;
        s.function(a.word(0)).map(|function| function.cache = a.int(1))
    }),
];

impl State {
    pub(super) fn function(&mut self, handle: u64) -> Done<&mut Function> {
        self.current().and_then(|context| self.functions.get(handle, context))
    }
}

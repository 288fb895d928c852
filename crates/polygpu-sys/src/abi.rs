//! The declarations as data.

/// All that one module declares. Types are spelled as in its Rust source.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Abi {
    /// The functions.
    pub functions: &'static [Function],
    /// Integer typedefs, enums and handles.
    pub scalars: &'static [Scalar],
    /// Enumerators and macros.
    pub constants: &'static [Constant],
    /// Structs.
    pub records: &'static [Record],
}

impl Abi {
    /// The function that is called `name`.
    pub fn function(&self, name: &str) -> Option<&'static Function> {
        self.functions.iter().find(|function| function.name == name)
    }
}

/// A C function.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Function {
    /// Its field in the function table, which is what C source calls it.
    pub name: &'static str,
    /// The exported symbol.
    pub symbol: &'static str,
    /// The first supported version that exports it, as major and minor.
    pub since: (u32, u32),
    /// Whether a library without it is refused.
    pub required: bool,
    /// The type of each parameter.
    pub parameters: &'static [&'static str],
    /// The return type.
    pub returns: &'static str,
}

/// An integer typedef, an enum or a handle.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Scalar {
    /// Its C name.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
}

/// An enumerator or a macro.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Constant {
    /// Its C name.
    pub name: &'static str,
    /// Its value.
    pub value: i128,
    /// The first version whose header has it, if the oldest supported one does not.
    pub since: Option<(u32, u32)>,
}

/// A C struct.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Record {
    /// Its C name.
    pub name: &'static str,
    /// Its size in bytes.
    pub size: usize,
    /// Its alignment in bytes.
    pub align: usize,
    /// The first version whose header has it, if the oldest supported one does not.
    pub since: Option<(u32, u32)>,
    /// Its fields. One whose name starts with `_` only covers bytes that polygpu leaves alone.
    pub fields: &'static [Field],
}

/// A field of a C struct.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Field {
    /// Its C name, or its path through nested members, such as `value.pad`.
    pub name: &'static str,
    /// Its type.
    pub ty: &'static str,
    /// Its offset in bytes.
    pub offset: usize,
    /// Its size in bytes.
    pub size: usize,
}

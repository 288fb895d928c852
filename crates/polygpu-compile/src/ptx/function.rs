//! The C++ function that does what one `asm` statement does.
//!
//! Each register is a variable that holds its bits. An instruction is a block, which reads its sources
//! as their types, evaluates its row of the table, and stores the result's bits.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use super::Refusal;
use super::parse::{self, Instruction, Item, Tokens, elements, shown, split};
use super::statement::Assembly;
use super::table::{self, Kind, TYPE_NAMES};
use crate::cpp::expression::integer;

/// The flag of `add.cc` and its like, as the name of a register.
const CARRY: &str = "carry";
/// What a row calls its sources.
const SOURCES: [&str; 5] = ["a", "b", "c", "e", "f"];

/// The types of registers, by name.
type Registers = BTreeMap<String, &'static str>;

/// Those of a whole source.
pub(super) struct Functions<'a> {
    each: HashMap<&'a Assembly, Result<Function, Refusal>>,
    /// The registers that one statement leaves for another, with their numbers.
    kept: BTreeMap<String, (usize, &'static str)>,
}

#[derive(Default)]
pub(super) struct Function {
    pub headers: BTreeSet<&'static str>,
    /// The C++ parameter of each operand.
    parameters: Vec<String>,
    /// What goes before, between and after the loads and stores of kept registers.
    declarations: String,
    body: String,
    outputs: String,
    /// The registers that outlive it, with their variables.
    lasting: BTreeMap<String, String>,
    /// The registers that it takes from earlier statements.
    inherited: BTreeSet<String>,
}

impl<'a> Functions<'a> {
    pub fn of(statements: impl Iterator<Item = &'a Assembly>) -> Self {
        let texts: HashMap<_, _> =
            statements.map(|it| (it, it.text.as_deref().map(parse::unescape))).collect();
        let mut lasting = Registers::from([(CARRY.into(), "pred")]);
        for text in texts.values().flatten() {
            note_lasting(&parse::items(&parse::tokens(text)).unwrap_or_default(), &mut lasting);
        }
        let translate = |assembly, text: Option<String>| {
            let text =
                text.ok_or("inline PTX is translated only if its text is string literals")?;
            Writer::new(assembly, &lasting)?.write(&parse::items(&parse::tokens(&text))?)
        };
        let each: HashMap<_, _> =
            texts.into_iter().map(|(it, text)| (it, translate(it, text))).collect();
        let inherited = BTreeSet::from_iter(each.values().flatten().flat_map(|it| &it.inherited));
        let numbered = inherited.into_iter().enumerate();
        let kept = numbered.map(|(number, name)| (name.clone(), (number, lasting[name]))).collect();
        Self { each, kept }
    }

    pub fn get(&self, assembly: &Assembly) -> &Result<Function, Refusal> {
        &self.each[assembly]
    }

    pub fn text(&self, function: &Function, name: &str) -> String {
        let Function { parameters, declarations, body, outputs, .. } = function;
        let (mut loads, mut stores) = (String::new(), String::new());
        for (register, variable) in &function.lasting {
            let Some((number, kind)) = self.kept.get(register) else { continue };
            if function.inherited.contains(register) {
                loads += &format!("{variable} = kept<{kind}, {number}>(); ");
            }
            stores += &format!("kept<{kind}, {number}>() = {variable}; ");
        }
        let types = Vec::from_iter((0..parameters.len()).map(|it| format!("class Operand{it}")));
        let head = if types.is_empty() { "class = void".into() } else { types.join(", ") };
        let parameters = parameters.join(", ");
        format!(
            "template <{head}> POLYGPU_INLINE void polygpu_{name}({parameters}) {{\n\
             {declarations}{loads}\n{body}{stores}{outputs}\n}}\n"
        )
    }
}

/// Adds the registers that are still in scope at the end of `items`.
fn note_lasting(items: &[Item<'_>], lasting: &mut Registers) {
    let mut closed = 0_usize;
    for item in items.iter().rev() {
        match item {
            Item::Close => closed += 1,
            Item::Open => closed = closed.saturating_sub(1),
            Item::Registers(kind, names) if closed == 0 => {
                for (name, kind) in names.iter().filter_map(|it| Some((it, bits_of(kind)?))) {
                    // Functions may each have their own of one name, and the widest holds any.
                    let rank = |kind| WIDTHS.iter().position(|it| *it == kind);
                    let widest = lasting.entry(name.clone()).or_insert(kind);
                    *widest = std::cmp::max_by_key(*widest, kind, |it| rank(*it));
                }
            }
            _ => {}
        }
    }
}

const WIDTHS: [&str; 5] = ["pred", "u8", "u16", "u32", "u64"];

/// The type of the variable for a register of this type.
fn bits_of(kind: &str) -> Option<&'static str> {
    match kind {
        "f16x2" | "bf16x2" => Some("u32"),
        _ => WIDTHS.into_iter().find(|it| table::is_in("$types", kind) && kind.ends_with(&it[1..])),
    }
}

struct Writer<'a> {
    function: Function,
    assembly: &'a Assembly,
    lasting: &'a Registers,
    /// For each name, the variables in the open scopes, the innermost last.
    variables: HashMap<String, Vec<String>>,
    /// The names that each open scope declares. The first scope stays.
    scopes: Vec<Vec<String>>,
    count: usize,
}

impl<'a> Writer<'a> {
    fn new(assembly: &'a Assembly, lasting: &'a Registers) -> Result<Self, Refusal> {
        let mut function = Function::default();
        for (index, constraint) in assembly.constraints.iter().enumerate() {
            let (variable, operand) = (format!("value_{index}"), format!("operand_{index}"));
            let (kind, value) = match constraint.trim_start_matches(['=', '+', '&']) {
                "n" | "i" => ("auto", format!("constant({operand})")),
                letter => {
                    let kind = match letter {
                        "h" => "u16",
                        "r" | "f" => "u32",
                        "l" | "d" => "u64",
                        _ => Err(format!(
                            "inline PTX's operands of kind `{letter}` are not translated"
                        ))?,
                    };
                    let is_read = !constraint.starts_with('=');
                    (kind, if is_read { format!("read<{kind}>({operand})") } else { "0".into() })
                }
            };
            let is_output = constraint.starts_with(['=', '+']);
            let reference = if is_output { "&" } else { "" };
            function.parameters.push(format!("Operand{index}{reference} {operand}"));
            function.declarations += &format!("{kind} {variable} = {value}; ");
            if is_output {
                function.outputs += &format!("write({operand}, {variable}); ");
            }
        }
        let (variables, scopes) = (HashMap::new(), vec![Vec::new()]);
        Ok(Self { function, assembly, lasting, variables, scopes, count: 0 })
    }

    fn write(mut self, items: &[Item<'_>]) -> Result<Function, Refusal> {
        let labels = labels(items);
        let barrier = if self.assembly.clobbers_memory { "POLYGPU_CLOBBER;\n" } else { "" };
        self.function.body += barrier;
        for (index, item) in items.iter().enumerate() {
            match item {
                Item::Open => self.scopes.push(Vec::new()),
                Item::Close if self.scopes.len() > 1 => {
                    for name in self.scopes.pop().unwrap_or_default() {
                        self.variables.get_mut(&name).and_then(Vec::pop);
                    }
                }
                Item::Close => {}
                Item::Label(_) => self.function.body += &format!("label_{index}:;\n"),
                Item::Registers(kind, names) => {
                    let kind = bits_of(kind).ok_or_else(|| {
                        format!("inline PTX's `.{kind}` registers are not translated")
                    })?;
                    for name in names {
                        self.declare(name, kind, self.scopes.len() - 1);
                    }
                }
                Item::Instruction(instruction) => {
                    let code = match (&instruction.opcode[..], labels.get(&index)) {
                        (["bra"] | ["bra", "uni"], Some(label)) => format!("goto label_{label};"),
                        _ => self.instruction(instruction)?,
                    };
                    let guard = match instruction.guard {
                        [] => String::new(),
                        guard => format!("if ({}) ", self.value(guard)?),
                    };
                    self.function.body += &format!("{guard}{{ {code} }}\n");
                }
            }
        }
        self.function.body += barrier;
        let open =
            self.variables.into_iter().filter_map(|(name, mut all)| Some((name, all.pop()?)));
        Ok(Function { lasting: open.collect(), ..self.function })
    }

    fn declare(&mut self, name: &str, kind: &str, scope: usize) -> String {
        let variable = format!("register_{}", self.count);
        self.count += 1;
        self.function.declarations += &format!("{kind} {variable} = 0; ");
        self.variables.entry(name.into()).or_default().push(variable.clone());
        self.scopes[scope].push(name.into());
        variable
    }

    fn declared(&self, name: &str) -> Option<String> {
        self.variables.get(name)?.last().cloned()
    }

    /// The variable of an operand or a register.
    fn variable(&mut self, name: &str) -> Option<String> {
        if let Some(index) = name.strip_prefix('%').and_then(|it| it.parse::<usize>().ok()) {
            return (index < self.assembly.constraints.len()).then(|| format!("value_{index}"));
        }
        self.declared(name).or_else(|| {
            let kind = self.lasting.get(name)?;
            self.function.inherited.insert(name.into());
            Some(self.declare(name, kind, 0))
        })
    }

    /// The C++ for a register, or for an expression of constants.
    fn value(&mut self, mut tokens: Tokens<'_>) -> Result<String, Refusal> {
        let whole = tokens;
        let unknown = || format!("inline PTX's operand `{}` is not translated", shown(whole));
        let mut code = String::new();
        while let Some(&token) = tokens.split_off_first() {
            let is_operator = matches!(token, "<<" | ">>") || "+-*/&|^~!()".contains(token);
            let piece = is_operator.then(|| token.into()).or_else(|| literal(token));
            let piece = piece.or_else(|| self.variable(token)).or_else(|| {
                let (header, code) =
                    table::special_register(&format!("%{}", token.trim_start_matches('%')))?;
                self.function.headers.insert(header);
                let axis = tokens.first().filter(|it| matches!(**it, ".x" | ".y" | ".z"));
                tokens = &tokens[usize::from(axis.is_some())..];
                Some([code, axis.unwrap_or(&"")].concat())
            });
            code += &(piece.ok_or_else(unknown)? + " ");
        }
        Some(code).filter(|it| !it.is_empty()).ok_or_else(unknown)
    }

    fn instruction(&mut self, instruction: &Instruction<'_>) -> Result<String, Refusal> {
        let Instruction { opcode, operands, .. } = instruction;
        let (row, code, count) = table::look_up(instruction)?;
        self.function.headers.insert(row.header);

        let types = opcode.iter().filter(|it| table::is_in("$types", it)).zip(TYPE_NAMES);
        let mut block: String = types.map(|(it, name)| format!("typedef {it} {name}; ")).collect();
        let mode = table::mode(&opcode[1..]);
        block += &format!("constexpr Mode mode = {mode}; constexpr int count = {count}; ");
        let (results, sources) = operands.split_at(usize::from(row.result.is_some()));
        for (index, (kind, name)) in row.sources.iter().zip(SOURCES).enumerate() {
            let kind = Kind::of(kind, count);
            let value = match (sources.get(index), kind.length) {
                (Some(["[", address @ .., "]"]), _) => format!("u64({})", self.value(address)?),
                (None, _) => format!("{}()", kind.name),
                (Some(operand), length) => {
                    let read = |it| Ok(format!("as<{}>({})", kind.name, self.value(it)?));
                    let values: Result<Vec<_>, Refusal> =
                        elements(operand).into_iter().map(read).collect();
                    let values = values?.join(", ");
                    length.map_or(values.clone(), |n| {
                        format!("Vector<{}, {n}>{{{{{values}}}}}", kind.name)
                    })
                }
            };
            block += &format!("auto {name} = {value}; ");
        }
        if code.contains(CARRY) {
            // Only `addc` and its like need what an earlier statement has left.
            let variable = match (opcode[0].ends_with('c'), self.declared(CARRY)) {
                (true, _) => self.variable(CARRY).unwrap_or_default(),
                (false, found) => found.unwrap_or_else(|| self.declare(CARRY, "pred", 0)),
            };
            block += &format!("auto& {CARRY} = {variable}; ");
        }
        let Some((kind, result)) = row.result.zip(results.first()) else {
            return Ok(format!("{block}{code};"));
        };
        let kind = Kind::of(kind, count);
        block += &match kind.length {
            Some(length) => format!("Vector<{}, {length}> d = {code}; ", kind.name),
            None => format!("pred also = false; auto d = result<{}>(({code})); ", kind.name),
        };
        let targets = match kind.length {
            Some(_) => elements(result),
            None => split(result, "|").into_iter().flat_map(elements).collect(),
        };
        for (index, target) in targets.into_iter().enumerate().filter(|it| it.1 != ["_"]) {
            let variable =
                target.first().filter(|_| target.len() == 1).and_then(|it| self.variable(it));
            let variable = variable.ok_or_else(|| {
                format!("inline PTX writes to `{}`, which is no register", shown(target))
            })?;
            block += &match (kind.length, index) {
                (Some(_), _) => format!("assign({variable}, d.each[{index}]); "),
                (None, 0) => format!("assign({variable}, d); "),
                (None, _) => format!("assign({variable}, also); "),
            };
        }
        Ok(block)
    }
}

/// For each branch, the index of its label. Copies of a macro may each have one of the same name in
/// their braces.
fn labels(items: &[Item<'_>]) -> HashMap<usize, usize> {
    let (mut scopes, mut found) = (vec![(HashMap::new(), Vec::new())], HashMap::new());
    let ends = std::iter::repeat_n(&Item::Close, items.len() + 1);
    for (index, item) in items.iter().chain(ends).enumerate() {
        let Some((labels, branches)) = scopes.last_mut() else { break };
        match item {
            Item::Open => scopes.push(Default::default()),
            Item::Label(name) => _ = labels.insert(*name, index),
            Item::Instruction(Instruction { opcode, operands, .. }) if opcode[0] == "bra" => {
                branches.extend(operands.first().and_then(|it| Some((index, *it.first()?))));
            }
            Item::Close if scopes.len() > 1 || index >= items.len() => {
                let (labels, mut branches) = scopes.pop().unwrap_or_default();
                branches.retain(|(at, name)| {
                    labels.get(name).map(|it| found.insert(*at, *it)).is_none()
                });
                scopes.last_mut().into_iter().for_each(|outer| outer.1.append(&mut branches));
            }
            _ => {}
        }
    }
    found
}

/// The C++ for a number. PTX writes the bits of a float after `0f`, and those of a double after `0d`.
fn literal(token: &str) -> Option<String> {
    let bits = |digits| u64::from_str_radix(digits, 16).ok();
    match token.split_at_checked(2) {
        _ if !token.starts_with(|c: char| c.is_ascii_digit()) => None,
        Some(("0f" | "0F", digits)) => Some(format!("as<f32>({}ull)", bits(digits)?)),
        Some(("0d" | "0D", digits)) => Some(format!("as<f64>({}ull)", bits(digits)?)),
        _ => match integer(token) {
            Some(value) => Some(format!("s64({value}ull)")),
            None => Some(format!("as<f64>({}ull)", token.parse::<f64>().ok()?.to_bits())),
        },
    }
}

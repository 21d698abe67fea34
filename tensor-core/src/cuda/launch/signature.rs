//! The types of a kernel's parameters, read from its text. The driver knows only their sizes.
//!
//! No macro is expanded, and both sides of an `#if` are read. A type that is not understood counts as a struct.

use std::collections::HashMap;
use std::ffi::c_long;

use super::tokens::{is_word, join_lines, outermost, spell, tokens};
use crate::DType;

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Parameter {
    pub declaration: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Pointer(Elements),
    View(Elements),
    Number(Number),
    Divisor,
    RandomStream,
    Struct,
}

/// What a pointer or a view leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Elements {
    /// `None` for `void` and for structs.
    pub number: Option<Number>,
    pub is_written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Number {
    Element(DType),
    I32,
    U64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct Type {
    kind: Kind,
    is_const: bool,
}

/// The global aliases so far. One that has had two meanings has `None`, and so has any type that uses it.
#[derive(Default)]
struct Aliases<'a>(HashMap<&'a str, Option<Type>>);

/// The parameters of the kernel `name`, or what is wrong with the text that should declare it.
pub(crate) fn parameters(source: &str, name: &str) -> Result<Vec<Parameter>, String> {
    let source = join_lines(source);
    let tokens = tokens(&source);
    let (mut aliases, mut depth, mut found) = (Aliases::default(), 0isize, Vec::new());
    for statement in tokens.split_inclusive(|&token| matches!(token, ";" | "{" | "}")) {
        match statement {
            ["using", alias, "=", target @ .., ";"] | ["typedef", target @ .., alias, ";"] if depth == 0 => {
                aliases.define(alias, target);
            }
            [.., "{"] => depth += 1,
            [.., "}"] => depth -= 1,
            _ => {}
        }
        for head in statement.split(|&token| token == "__global__").skip(1) {
            let start = head.windows(2).position(|pair| pair == [name, "("]);
            found.extend(start.map(|start| aliases.parameters(&head[start + 2..])));
        }
    }
    let kinds = |list: &[Parameter]| list.iter().map(|parameter| parameter.kind).collect::<Vec<_>>();
    let Some(last) = found.pop() else { return Err(format!("declares no kernel `{name}`")) };
    last.filter(|last| found.iter().all(|other| other.as_deref().map(kinds) == Some(kinds(last))))
        .ok_or_else(|| format!("gives the parameters of `{name}` more than one type; they must not depend on an `#if`"))
}

impl<'a> Aliases<'a> {
    fn define(&mut self, alias: &'a str, target: &[&str]) {
        let meaning = self.resolve(target, true);
        self.0.entry(alias).and_modify(|known| *known = meaning.filter(|_| *known == meaning)).or_insert(meaning);
    }

    /// `list` starts after the opening parenthesis.
    fn parameters(&self, list: &[&str]) -> Option<Vec<Parameter>> {
        let (mut parameters, mut start) = (Vec::new(), 0);
        for (end, separator) in outermost(list).filter(|&(_, token)| matches!(token, "," | ")")) {
            let declaration = &list[start..end];
            if !matches!(declaration, [] | ["void"]) {
                let kind = self.resolve(declaration, true)?.kind;
                parameters.push(Parameter { declaration: spell(declaration), kind });
            }
            if separator == ")" {
                break;
            }
            start = end + 1;
        }
        Some(parameters)
    }

    /// The type in a declaration, which may lack its name.
    fn resolve(&self, declaration: &[&str], may_be_view: bool) -> Option<Type> {
        let (mut words, mut is_const, mut pointers, mut argument) = (Vec::new(), false, 0, None);
        for (place, token) in outermost(declaration) {
            let rest = &declaration[place + 1..];
            match token {
                "=" => break,
                "&" => return Some(Type { kind: Kind::Struct, is_const }),
                // Two brackets open an attribute, and one an array, which is passed as a pointer.
                "*" | "[" if rest.first() != Some(&"[") => pointers += 1,
                _ if pointers > 0 => {}
                "<" => argument = outermost(rest).find(|&(_, token)| token == ">").map(|(end, _)| &rest[..end]),
                "const" => is_const = true,
                "volatile" | "__grid_constant__" => {}
                _ => words.extend(is_word(token).then_some(token)),
            }
        }
        let own = |kind| Type { kind, is_const };
        let base = match (words.first().copied().unwrap_or_default(), argument) {
            ("View", Some(inner)) if may_be_view => own(Kind::View(self.resolve(inner, false)?.as_elements())),
            ("bf16", _) => own(Kind::Number(Number::Element(DType::BF16))),
            ("f16", _) => own(Kind::Number(Number::Element(DType::F16))),
            ("Divisor", _) => own(Kind::Divisor),
            ("RandomStream", _) => own(Kind::RandomStream),
            (first, _) => match self.0.get(first) {
                Some(&meaning) => Type { is_const: is_const || meaning?.is_const, ..meaning? },
                None => own(Number::spelt(&words).map_or(Kind::Struct, Kind::Number)),
            },
        };
        Some((0..pointers).fold(base, |target, _| Type { kind: Kind::Pointer(target.as_elements()), is_const: false }))
    }
}

impl Type {
    fn as_elements(self) -> Elements {
        let number = if let Kind::Number(number) = self.kind { Some(number) } else { None };
        Elements { number, is_written: !self.is_const }
    }
}

impl Number {
    /// Whether a tensor of `dtype` holds such numbers. Atomics need the other sign at times, so that is allowed.
    pub(crate) fn is_held_by(self, dtype: DType) -> bool {
        dtype
            == match self {
                Self::Element(own) => own,
                Self::I32 => DType::U32,
                Self::U64 => DType::I64,
            }
    }

    /// The number that C spells with these words, in any order. Other words, such as a name, are passed over.
    fn spelt(words: &[&str]) -> Option<Self> {
        let count = |keyword| words.iter().filter(|&&word| word == keyword).count();
        let (longs, is_unsigned) = (count("long"), count("unsigned") > 0);
        // A kernel's `long` is as wide as the host's.
        let is_wide = longs > 1 || (longs == 1 && size_of::<c_long>() == 8);
        let keywords = ["float", "double", "bool", "size_t", "char", "short", "int"];
        let keywords: Vec<_> = keywords.into_iter().filter(|&keyword| count(keyword) > 0).collect();
        Some(match keywords[..] {
            ["float"] => Self::Element(DType::F32),
            ["double"] if longs == 0 => Self::Element(DType::F64),
            ["bool"] => Self::Element(DType::Bool),
            ["size_t"] => Self::U64,
            ["char"] if is_unsigned => Self::Element(DType::U8),
            [] if longs == 0 && !is_unsigned && count("signed") == 0 => return None,
            [] | ["int"] => match (is_wide, is_unsigned) {
                (true, true) => Self::U64,
                (true, false) => Self::Element(DType::I64),
                (false, true) => Self::Element(DType::U32),
                (false, false) => Self::I32,
            },
            _ => return None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const F32: Number = Number::Element(DType::F32);
    const I64: Number = Number::Element(DType::I64);

    fn kinds(before: &str, list: &str) -> Result<Vec<Kind>, String> {
        let source = format!("using T = float;\n{before}\n__global__ void __launch_bounds__(f(1), 2) k({list}) {{}}");
        Ok(parameters(&source, "k")?.iter().map(|parameter| parameter.kind).collect())
    }

    fn pointer(number: Option<Number>, is_written: bool) -> Kind {
        Kind::Pointer(Elements { number, is_written })
    }

    #[test]
    fn each_spelling_of_a_type_is_understood() {
        let aliases = "typedef const T Fixed; using In = Fixed*; using Rows = View<Fixed>; void f() { using T = int; }";
        for (declaration, kind) in [
            ("T", Kind::Number(F32)),
            ("[[maybe_unused]] T x = g(1, 2) * 3", Kind::Number(F32)),
            ("long int long n", Kind::Number(I64)),
            ("size_t n", Kind::Number(Number::U64)),
            ("signed n", Kind::Number(Number::I32)),
            ("T* const __restrict__ x", pointer(Some(F32), true)),
            ("T const x[4]", pointer(Some(F32), false)),
            ("In x", pointer(Some(F32), false)),
            ("const T** x", pointer(None, true)),
            ("Pack<const T>* x", pointer(None, true)),
            ("const Rows x", Kind::View(Elements { number: Some(F32), is_written: false })),
            ("Table<int, 2 * (N > 1)> x", Kind::Struct),
            ("unsigned short n", Kind::Struct),
            ("const T& x", Kind::Struct),
        ] {
            assert_eq!(kinds(aliases, &format!("{declaration}, Divisor d")), Ok(vec![kind, Kind::Divisor]));
        }
        assert_eq!(kinds("", "void"), Ok(Vec::new()));
    }

    #[test]
    fn comments_strings_and_directives_declare_nothing() {
        for before in [
            "/*/ __global__ void k(int n); */",
            "// \\\r\n __global__ void k(int n);",
            "#define K /* \n */ \\\n __global__ void k(int n);",
            r#"const char *a = "\"/*", *b = "{ __global__ void k(int n);", c = '{'; int d = 1'000;"#,
        ] {
            assert_eq!(kinds(&format!("{before} \nusing U = T;"), "U x"), Ok(vec![Kind::Number(F32)]), "{before}");
        }
    }

    /// The driver cannot tell these apart, since their sizes are equal.
    #[test]
    fn a_type_that_depends_on_the_preprocessor_is_refused() {
        let alias = "#if A\nusing U = int;\n#else\nusing U = float;\n#endif\n";
        for (before, list) in [(alias, "const U* x"), ("#if A\n__global__ void k(int x) {}\n#else", "T x")] {
            assert!(kinds(before, list).is_err_and(|flaw| flaw.contains("#if")));
        }
        assert_eq!(kinds(&format!("{alias}__global__ void k(float);"), "T x"), Ok(vec![Kind::Number(F32)]));
    }
}

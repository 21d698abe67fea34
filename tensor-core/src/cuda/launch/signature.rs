//! The types of a kernel's parameters, read from its text. The driver knows only their sizes.

use crate::DType;

pub(in crate::cuda) struct Parameter {
    pub declaration: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cuda) enum Kind {
    Pointer(Elements),
    View(Elements),
    Number(Number),
    Divisor,
    RandomStream,
    Struct,
}

/// What a pointer or a view leads to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cuda) struct Elements {
    /// `None` for `void` and for structs.
    pub number: Option<Number>,
    pub is_written: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::cuda) enum Number {
    Element(DType),
    I32,
    U64,
}

impl Number {
    /// Whether a tensor of `dtype` holds such numbers. Atomics need the other sign at times, so that is allowed.
    pub(super) fn is_held_by(self, dtype: DType) -> bool {
        dtype
            == match self {
                Self::Element(own) => own,
                Self::I32 => DType::U32,
                Self::U64 => DType::I64,
            }
    }
}

/// The parameters of the kernel `name`, if `source` declares it.
pub(in crate::cuda) fn parameters(source: &str, name: &str) -> Option<Vec<Parameter>> {
    let source = without_comments(source);
    let list = source.split("__global__").skip(1).find_map(|rest| {
        let (head, list) = rest.split_once('{')?.0.trim_end().strip_suffix(')')?.rsplit_once('(')?;
        (words(head).last() == Some(name)).then_some(list)
    })?;
    // A comma between angle brackets is part of a type.
    let mut depth = 0;
    let declarations = list.split(|letter| {
        depth += i32::from(letter == '<') - i32::from(letter == '>');
        letter == ',' && depth == 0
    });
    let parameter = |text: &str| Parameter { declaration: text.to_owned(), kind: kind(text, &source) };
    Some(declarations.map(str::trim).filter(|text| !text.is_empty()).map(parameter).collect())
}

fn kind(declaration: &str, source: &str) -> Kind {
    let elements = |text: &str| Elements {
        number: number(words(text).collect(), source),
        is_written: !words(text).any(|word| word == "const"),
    };
    if let Some((target, _)) = declaration.split_once('*') {
        return Kind::Pointer(elements(target));
    }
    let mut type_words: Vec<&str> = words(declaration).filter(|word| !is_qualifier(word)).collect();
    type_words.pop();
    match (&type_words[..], declaration.split_once('<').and_then(|(_, rest)| rest.rsplit_once('>'))) {
        (["View", ..], Some((inner, _))) => Kind::View(elements(inner)),
        (["Divisor"], _) => Kind::Divisor,
        (["RandomStream"], _) => Kind::RandomStream,
        _ => number(type_words, source).map_or(Kind::Struct, Kind::Number),
    }
}

fn number<'a>(mut type_words: Vec<&'a str>, source: &'a str) -> Option<Number> {
    // Aliases may chain, and the bound ends a circle of them.
    for _ in 0..8 {
        type_words.retain(|word| !is_qualifier(word));
        return Some(match type_words[..] {
            ["float"] => Number::Element(DType::F32),
            ["double"] => Number::Element(DType::F64),
            ["long", "long"] => Number::Element(DType::I64),
            ["unsigned"] | ["unsigned", "int"] => Number::Element(DType::U32),
            ["unsigned", "char"] => Number::Element(DType::U8),
            ["bool"] => Number::Element(DType::Bool),
            ["int"] => Number::I32,
            ["unsigned", "long", "long"] => Number::U64,
            [alias] => {
                let definition = source.split_once(&format!("\nusing {alias} = "))?.1;
                type_words = words(definition.split_once(';')?.0).collect();
                continue;
            }
            _ => return None,
        });
    }
    None
}

fn is_qualifier(word: &str) -> bool {
    matches!(word, "const" | "volatile" | "__grid_constant__")
}

fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| !letter.is_alphanumeric() && letter != '_').filter(|word| !word.is_empty())
}

/// The text with a line break in front, and with a space for each comment.
fn without_comments(mut source: &str) -> String {
    let mut kept = String::from("\n");
    while let Some(start) = [source.find("//"), source.find("/*")].into_iter().flatten().min() {
        kept.extend([&source[..start], " "]);
        let comment = &source[start..];
        let end = if comment.starts_with("//") { comment.find('\n') } else { comment.find("*/").map(|end| end + 2) };
        source = &comment[end.unwrap_or(comment.len())..];
    }
    kept + source
}

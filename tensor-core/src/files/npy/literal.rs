//! The Python literals that a header is made of.

/// Fields within fields are not read, so this only has to bound the recursion.
const MAX_DEPTH: usize = 16;

pub(super) enum Literal<'a> {
    /// Without its quotes.
    Text(&'a str),
    /// A number or a name.
    Word(&'a str),
    /// A list, a tuple, or a dictionary's keys and values in turn.
    List(Vec<Literal<'a>>),
}

impl<'a> Literal<'a> {
    pub(super) fn parse(mut text: &'a str) -> Option<Self> {
        Self::take(&mut text, MAX_DEPTH).filter(|_| text.trim().is_empty())
    }

    fn take(rest: &mut &'a str, depth: usize) -> Option<Self> {
        // Python 2 marked some strings with a u.
        let text = rest.trim_start();
        let text = text.strip_prefix('u').filter(|text| text.starts_with(['\'', '"'])).unwrap_or(text);
        let first = text.chars().next()?;
        if first == '\'' || first == '"' {
            let inside;
            (inside, *rest) = text[1..].split_once(first)?;
            return Some(Self::Text(inside));
        }
        let Some(kind) = "([{".find(first) else {
            let word;
            (word, *rest) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric()).filter(|&end| end > 0)?);
            return Some(Self::Word(word));
        };
        let (mut items, depth) = (Vec::new(), depth.checked_sub(1)?);
        *rest = &text[1..];
        loop {
            *rest = rest.trim_start_matches(|c: char| c.is_whitespace() || c == ',' || c == ':');
            if let Some(after) = rest.strip_prefix([')', ']', '}'][kind]) {
                *rest = after;
                return Some(Self::List(items));
            }
            items.push(Self::take(rest, depth)?);
        }
    }
}

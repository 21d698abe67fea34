//! CUDA text as words and single signs.

/// The text with each line that ends in a backslash joined to the next.
pub(crate) fn join_lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace("\\\n", "")
}

/// The tokens of [joined lines](join_lines), without comments, quoted text and the preprocessor's directives.
pub(crate) fn tokens(mut text: &str) -> Vec<&str> {
    let (mut tokens, mut is_directive) = (Vec::new(), false);
    while let Some(first) = text.chars().next() {
        let (length, is_code) = match first {
            '/' if text.starts_with("//") => (text.find('\n'), false),
            '/' if text.starts_with("/*") => (text[2..].find("*/").map(|end| end + 4), false),
            '"' | '\'' => (quoted_length(text, first), false),
            // An apostrophe in a number separates its digits.
            '0'..='9' => (text.find(|letter| !is_in_word(letter) && letter != '\''), true),
            _ if is_in_word(first) => (text.find(|letter| !is_in_word(letter)), true),
            _ => (Some(first.len_utf8()), !first.is_whitespace()),
        };
        is_directive = first == '#' || (is_directive && first != '\n');
        let (token, rest) = text.split_at(length.unwrap_or(text.len()));
        tokens.extend((is_code && !is_directive).then_some(token));
        text = rest;
    }
    tokens
}

/// A quote that is never closed ends with its line.
fn quoted_length(text: &str, quote: char) -> Option<usize> {
    let mut is_escaped = false;
    for (place, letter) in text.char_indices().skip(1) {
        if letter == '\n' || (letter == quote && !is_escaped) {
            return Some(place + usize::from(letter == quote));
        }
        is_escaped = letter == '\\' && !is_escaped;
    }
    None
}

/// The tokens that stand in no brackets, with their places. They include each opening bracket, and a closing one that
/// has no partner.
pub(crate) fn outermost<'a>(tokens: &[&'a str]) -> impl Iterator<Item = (usize, &'a str)> {
    let (mut round, mut angle) = (0usize, 0usize);
    tokens.iter().copied().enumerate().filter(move |&(_, token)| {
        let is_outermost = round == 0 && angle == 0;
        match token {
            "(" | "[" => round += 1,
            ")" | "]" => round = round.saturating_sub(1),
            // Within parentheses these compare.
            "<" if round == 0 => angle += 1,
            ">" if round == 0 => angle = angle.saturating_sub(1),
            _ => {}
        }
        is_outermost
    })
}

/// The tokens of a declaration as text, for a message.
pub(crate) fn spell(tokens: &[&str]) -> String {
    tokens.iter().fold(String::new(), |text, token| {
        let is_apart = is_word(token) && !text.is_empty() && !text.ends_with(['<', '(', '[', ':']);
        text + if is_apart { " " } else { "" } + token
    })
}

pub(crate) fn is_word(token: &str) -> bool {
    token.starts_with(is_in_word)
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

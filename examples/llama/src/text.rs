//! Turning tokens into text as they come.
//!
//! How a token is spelt depends on the one before it, and a character may be spread over several. The
//! tokenizer gives U+FFFD both for the start of such a character and for bytes that never become one.

use anyhow::{Result, anyhow};
use tokenizers::Tokenizer;

const REPLACEMENT: char = char::REPLACEMENT_CHARACTER;
/// A character that is still incomplete has at most this many bytes, and so this many tokens.
const MOST_INCOMPLETE: usize = 3;

pub struct Speller<'a> {
    tokenizer: &'a Tokenizer,
    /// The latest tokens whose text is out.
    before: Vec<u32>,
    /// Those after them, which may end within a character.
    held: Vec<u32>,
}

impl<'a> Speller<'a> {
    pub fn after(tokenizer: &'a Tokenizer, prompt: &[u32]) -> Self {
        Self { tokenizer, before: prompt.into(), held: Vec::new() }
    }

    /// The text that is certain with this token.
    pub fn push(&mut self, token: u32) -> Result<String> {
        self.held.push(token);
        let mut text = String::new();
        loop {
            let all = self.spell(&self.before, &self.held)?;
            if !all.ends_with(REPLACEMENT) {
                return Ok(text + &self.release(self.held.len())?);
            }
            // The older tokens can go, unless a character spans the cut.
            let (older, newer) =
                self.held.split_at(self.held.len().saturating_sub(MOST_INCOMPLETE));
            let apart = self.spell(&self.before, older)? + &self.spell(older, newer)?;
            if older.is_empty() || flaws(&apart) > flaws(&all) {
                return Ok(text);
            }
            text += &self.release(older.len())?;
        }
    }

    /// The rest of the text.
    pub fn finish(mut self) -> Result<String> {
        self.release(self.held.len())
    }

    /// The text of the first `count` held tokens, which are held no longer.
    fn release(&mut self, count: usize) -> Result<String> {
        let text = self.spell(&self.before, &self.held[..count])?;
        // A token with no text, such as a special one, does not tell whether a space follows.
        if !text.is_empty() {
            self.before.clear();
        }
        self.before.extend(self.held.drain(..count));
        Ok(text)
    }

    /// What `tokens` add to the text of `before`.
    fn spell(&self, before: &[u32], tokens: &[u32]) -> Result<String> {
        let decode = |tokens: &[u32]| self.tokenizer.decode(tokens, true).map_err(|it| anyhow!(it));
        let (both, alone) = (decode(&[before, tokens].concat())?, decode(tokens)?);
        // One stray byte spoils all bytes around it, also those that were text without it.
        let added = both.strip_prefix(&decode(before)?).filter(|it| flaws(it) <= flaws(&alone));
        Ok(added.map_or(alone, String::from))
    }
}

fn flaws(text: &str) -> usize {
    text.matches(REPLACEMENT).count()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// What each token after the first gives, and then the end.
    fn spelt(decoder: Value, words: &[&str]) -> Vec<String> {
        let vocabulary: Value =
            words.iter().zip(0..).map(|(word, id)| (*word, json!(id))).collect();
        let model = json!({"type": "BPE", "vocab": vocabulary, "merges": []});
        let tokenizer: Tokenizer =
            json!({"model": model, "decoder": decoder}).to_string().parse().unwrap();
        let ids = Vec::from_iter(words.iter().map(|word| tokenizer.token_to_id(word).unwrap()));
        let mut speller = Speller::after(&tokenizer, &ids[..1]);
        let texts = Vec::from_iter(ids[1..].iter().map(|&id| speller.push(id).unwrap()));
        [texts, vec![speller.finish().unwrap()]].concat()
    }

    /// As Llama 2's tokenizer decodes.
    fn with_byte_tokens(words: &[&str]) -> Vec<String> {
        let steps = json!([
            {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
            {"type": "ByteFallback"},
            {"type": "Fuse"},
            {"type": "Strip", "content": " ", "start": 1, "stop": 0},
        ]);
        spelt(json!({"type": "Sequence", "decoders": steps}), words)
    }

    #[test]
    fn a_character_comes_with_its_last_byte() {
        let words = ["a", "<0xF0>", "<0x9F>", "<0x98>", "<0x80>", "▁b", "<0xE2>"];
        assert_eq!(with_byte_tokens(&words), ["", "", "", "😀", " b", "", "\u{fffd}"]);
    }

    #[test]
    fn a_stray_byte_spoils_nothing_around_it() {
        let words = ["a", "<0x0A>", "<0x9F>", "<0xE2>", "<0x82>", "<0xAC>", "<0x9F>", "▁b"];
        assert_eq!(with_byte_tokens(&words).concat(), "\n\u{fffd}€\u{fffd} b");
    }

    #[test]
    fn replacement_characters_come_as_they_are_made_and_not_from_the_prompt() {
        assert_eq!(with_byte_tokens(&["\u{fffd}", "b"]), ["b", ""]);
        let texts = with_byte_tokens(&["\u{fffd}"; 7]);
        assert_eq!(texts.iter().map(|it| flaws(it)).collect::<Vec<_>>(), [0, 0, 0, 1, 1, 1, 3]);
    }

    #[test]
    fn tokens_that_all_end_within_a_character_stay_together() {
        let decoder =
            json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false});
        // These are the bytes C3 and A9, which make an "é".
        let words = ["a", "Ã", "©Ã", "©Ã", "©Ã", "©Ã", "©"];
        assert_eq!(spelt(decoder, &words).concat(), "ééééé");
    }
}

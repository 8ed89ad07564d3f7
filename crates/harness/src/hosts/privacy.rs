//! Records are made to be shared, so nothing in them may name the user, a host or a secret.

use std::env;

use onecore_model::private::NOT_STORED;
use onecore_model::stored::HIDDEN;

/// Shorter values of inherited variables, such as `1` or `xterm`, turn up in any text by chance.
const SECRET_CHARS_MIN: usize = 8;

pub struct Privacy {
    home: Option<String>,
    user: Option<String>,
    /// Hidden wherever they stand as whole words.
    secrets: Vec<String>,
}

impl Privacy {
    pub fn of_this_machine() -> Self {
        let home = env::var("HOME").ok().map(|home| home.trim_end_matches('/').to_owned());
        let user =
            env::var("USER").or_else(|_| env::var("LOGNAME")).ok().filter(|it| !it.is_empty());
        let values = env::vars_os().filter_map(|(_, value)| value.into_string().ok());
        let values =
            values.filter(|value| value.len() >= SECRET_CHARS_MIN && Some(value) != home.as_ref());
        let mut privacy = Self {
            home: home.clone().filter(|it| !it.is_empty()),
            user: user.clone(),
            secrets: Vec::new(),
        };
        privacy.hide(
            values
                .chain(user.filter(|it| it != "root"))
                .chain([onecore_linux::machine::host_name()]),
        );
        privacy
    }

    pub fn hide(&mut self, secrets: impl Iterator<Item = String>) {
        self.secrets.extend(secrets.filter(|secret| !secret.is_empty()));
        self.secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
    }

    /// For a problem, once its quotations have gone.
    pub fn text(&self, text: &str) -> String {
        let hide =
            |text: String, secret: &String| replace_word(&text, &self.path(secret), NOT_STORED);
        self.secrets.iter().fold(self.path(text), hide).replace(HIDDEN, NOT_STORED)
    }

    /// For a word of a command, which should still work afterwards if it can.
    pub fn path(&self, word: &str) -> String {
        let word = self.home.as_ref().map_or(word.into(), |home| replace_word(word, home, "~"));
        self.user.as_ref().map_or(word.clone(), |user| {
            replace_word(&word, &format!("/{user}"), &format!("/{HIDDEN}"))
        })
    }
}

/// Replaces `word` where it is not part of a longer one.
fn replace_word(text: &str, word: &str, with: &str) -> String {
    let joins = |a: Option<char>, b: Option<char>| {
        a.zip(b).is_some_and(|(a, b)| a.is_alphanumeric() && b.is_alphanumeric())
    };
    let (mut result, mut done) = (String::new(), 0);
    for (at, _) in text.match_indices(word) {
        let end = at + word.len();
        if !joins(text[..at].chars().next_back(), word.chars().next())
            && !joins(word.chars().next_back(), text[end..].chars().next())
        {
            result.extend([&text[done..at], with]);
            done = end;
        }
    }
    result + &text[done..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_and_secrets_go_but_longer_words_stay() {
        let secrets = vec!["s3cret-token".into(), "ann".into()];
        let privacy = Privacy { home: Some("/home/ann".into()), user: Some("ann".into()), secrets };
        assert_eq!(
            privacy.text("ann cannot open /home/ann/x or /data/ann/y with s3cret-token"),
            "(not stored) cannot open ~/x or /data/(not stored)/y with (not stored)"
        );
    }
}

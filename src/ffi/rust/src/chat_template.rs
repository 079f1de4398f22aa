//! Renders a chat template as Transformers does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::Serde;
use minijinja::{Environment, Error, ErrorKind};
use serde_json::json;

use crate::guard::{Result, guard};

#[cxx::bridge(namespace = "forevec::ffi")]
mod ffi {
    struct ChatVariable {
        name: String,
        value: String,
    }

    extern "Rust" {
        fn render_chat(
            source: &[u8],
            variables: &[ChatVariable],
            contents_by_role: &[ChatVariable],
            add_generation_prompt: bool,
        ) -> Result<String>;
    }
}

/// The VM instruction limit. Published templates need a few hundred for one message.
const MAX_FUEL: u64 = 100_000;

/// The default date of Llama 3's templates. The current date would change the vectors every day.
const FIXED_DATE: jiff::civil::DateTime = jiff::civil::date(2024, 7, 26).at(0, 0, 0, 0);

fn make_error(message: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, message.to_string())
}

/// Transformers' `generation` block only marks assistant tokens for training, so it becomes `if
/// true`.
fn replace_generation_blocks(source: &str) -> String {
    let mut source = source.to_owned();
    for tag_start in ["{% ", "{%- "] {
        source = source
            .replace(
                &format!("{tag_start}generation "),
                &format!("{tag_start}if true "),
            )
            .replace(
                &format!("{tag_start}endgeneration "),
                &format!("{tag_start}endif "),
            );
    }
    source
}

fn render_chat(
    source: &[u8],
    variables: &[ffi::ChatVariable],
    contents_by_role: &[ffi::ChatVariable],
    add_generation_prompt: bool,
) -> Result<String> {
    guard(|| {
        let mut jinja = Environment::new();
        jinja.set_syntax(
            SyntaxConfig::builder()
                .trim_blocks(true)
                .lstrip_blocks(true)
                .build()?,
        );
        jinja.set_fuel(Some(MAX_FUEL));
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        jinja.add_function("raise_exception", |message: &str| {
            Err::<(), _>(make_error(message))
        });
        jinja.add_function("strftime_now", |format: &str| {
            jiff::fmt::strtime::format(format, FIXED_DATE).map_err(make_error)
        });

        let messages: Vec<_> = contents_by_role
            .iter()
            .map(|message| json!({"role": message.name, "content": message.value}))
            .collect();
        let mut context = json!({
            "messages": messages,
            "add_generation_prompt": add_generation_prompt,
            "enable_thinking": false,
            "tools": null,
            "documents": null,
        });
        for variable in variables {
            context[&variable.name] = json!(variable.value);
        }
        let source = replace_generation_blocks(str::from_utf8(source)?).replace("\r\n", "\n");
        Ok(jinja.render_str(&source, Serde(context))?)
    })
}

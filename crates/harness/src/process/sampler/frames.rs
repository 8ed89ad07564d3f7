//! From perf's symbols to the names that are stored, and whose code each is.
//!
//! A name is the same in two builds and in every tier of a compiler. It holds no path, no line and
//! no pattern of a regular expression.

use std::collections::HashMap;
use std::fs;

use memchr::memmem;
use onecore_model::stacks::KERNEL;

use super::Samples;
use super::runtime::Runtime;

const LIBRARY_FOLDERS: [&str; 5] =
    ["/node_modules/", "/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3"];

const JAVA_LIBRARIES: &str = "java. javax. jakarta. jdk. sun. com.sun. kotlin. kotlinx. scala. clojure. \
    org.springframework. org.apache. org.eclipse. org.hibernate. org.glassfish. org.slf4j. org.jboss. \
    io.netty. io.grpc. io.vertx. io.undertow. io.quarkus. io.micronaut. io.ktor. reactor. akka. \
    com.fasterxml. com.google. ch.qos.";

/// What a C or C++ program may have linked in.
const C_LIBRARIES: &str = "_ std:: boost:: absl:: operator malloc calloc realloc free je_ mi_ memcpy memmove memset memcmp";

#[derive(Clone)]
pub struct Frame {
    pub symbol: String,
    pub file: String,
}

impl Frame {
    /// From a line such as `\t4d834 runtime.growslice (/srv/api)`.
    pub fn parse(line: &str) -> Option<Self> {
        let rest = line.trim().split_once(' ')?.1.strip_suffix(')')?;
        let at = rest.rfind(" (/").or(rest.rfind(" ("))?;
        Some(Self { symbol: rest[..at].into(), file: rest[at + 2..].into() })
    }
}

/// Which of the functions in a program's own file are the user's.
enum Program {
    /// Those in the module of this path.
    Go(String),
    /// Those in crates other than these.
    Rust(Vec<String>),
    C,
}

impl Program {
    fn of(bytes: &[u8]) -> Self {
        let after = |mark: &'static str| {
            let text = move |at: usize| {
                String::from_utf8_lossy(&bytes[at + mark.len()..bytes.len().min(at + 300)])
            };
            memmem::find_iter(bytes, mark).map(text)
        };
        if memmem::find(bytes, b"\xff Go buildinf:").is_some() {
            let module =
                after("\nmod\t").find_map(|text| Some(text.split_once('\t')?.0.to_owned()));
            Self::Go(module.unwrap_or("main".into()))
        } else if memmem::find(bytes, b"/rustc/").is_some() {
            // A dependency's panics name its folder, as in `/registry/src/INDEX/serde-1.0.2/`.
            let name = |folder: &str| {
                let version = folder
                    .match_indices('-')
                    .find(|(at, _)| folder[at + 1..].starts_with(|it: char| it.is_ascii_digit()));
                Some(folder[..version?.0].replace('-', "_"))
            };
            let fetched = after("/registry/src/").filter_map(|text| name(text.split('/').nth(1)?));
            let mut crates = Vec::from_iter(
                fetched.chain(["std", "core", "alloc", "hashbrown", "__rustc"].map(Into::into)),
            );
            crates.sort();
            crates.dedup();
            Self::Rust(crates)
        } else {
            Self::C
        }
    }

    fn owns(&self, symbol: &str) -> bool {
        match self {
            Self::Go(module) => {
                let is_within = |package: &str| {
                    symbol.strip_prefix(package).is_some_and(|it| it.starts_with(['.', '/']))
                };
                is_within("main") || is_within(module)
            }
            Self::Rust(libraries) => {
                // The crate of a type, or for a primitive one that of the trait.
                let first = symbol
                    .split_once("::")
                    .and_then(|it| it.0.rsplit([' ', '<', '&', '[', '(']).next());
                first.is_some_and(|name| !libraries.iter().any(|library| library == name))
            }
            Self::C => !starts_with_any(symbol, C_LIBRARIES) && !symbol.ends_with("@plt"),
        }
    }
}

fn starts_with_any(name: &str, starts: &str) -> bool {
    starts.split(' ').any(|start| name.starts_with(start))
}

fn base_name(path: &str) -> &str {
    path.rsplit(['/', '\\']).next().unwrap_or(path)
}

pub struct Namer {
    /// By path. An interpreter's own file is not among them.
    programs: HashMap<String, Program>,
}

impl Namer {
    pub fn new(runtime: Runtime, pids: &[u32]) -> Self {
        let mut programs = HashMap::new();
        for pid in pids.iter().filter(|_| matches!(runtime, Runtime::Native | Runtime::Go)) {
            let link = format!("/proc/{pid}/exe");
            let path = fs::read_link(&link).unwrap_or_default().to_string_lossy().into_owned();
            programs
                .entry(path)
                .or_insert_with(|| Program::of(&fs::read(link).unwrap_or_default()));
        }
        Self { programs }
    }

    /// Adds one sample, whose frames come from the outermost on.
    pub fn add(&self, frames: impl Iterator<Item = Frame>, samples: &mut Samples) {
        let mut stack = Vec::new();
        for (name, is_own) in frames.filter_map(|frame| self.name(&frame)) {
            let name = name.replace(';', ",").replace(char::is_control, " ");
            if is_own && !samples.own.contains(&name) {
                samples.own.insert(name.clone());
            }
            stack.push(name);
        }
        stack.dedup();
        let stack = if stack.is_empty() { "[unknown]".into() } else { stack.join(";") };
        *samples.folded.entry(stack).or_default() += 1;
    }

    /// With whether it is the user's own. `None` for a runtime's glue between its functions.
    fn name(&self, Frame { symbol, file }: &Frame) -> Option<(String, bool)> {
        if file.starts_with("[kernel") || file.contains(".ko") && file.contains("/modules/") {
            Some((format!("{}{KERNEL}", without_suffixes(symbol)), false))
        } else if file.starts_with("/tmp/perf-") {
            generated(symbol)
        } else if symbol == "[unknown]" {
            file.starts_with('/').then(|| (format!("[{}]", base_name(file)), false))
        } else if symbol.starts_with("Builtins_")
            && (symbol.contains("Trampoline") || symbol.ends_with("Handler"))
        {
            None
        } else {
            let program = self.programs.get(file);
            let symbol = format!("{:#}", rustc_demangle::demangle(symbol));
            let name = match program {
                Some(Program::Go(_)) => base_name(symbol.split('[').next()?).into(),
                _ => without_suffixes(&symbol).into(),
            };
            Some((name, program.is_some_and(|program| program.owns(&symbol))))
        }
    }
}

/// Those that a compiler gives to its copies of a function, and Rust's hash.
fn without_suffixes(symbol: &str) -> &str {
    let suffixes = [".llvm.", ".part.", ".isra.", ".constprop.", ".lto_priv.", ".cold"];
    let name =
        &symbol[..suffixes.iter().filter_map(|it| symbol.find(it)).min().unwrap_or(symbol.len())];
    let is_hash = |end: &str| end.len() == 16 && end.bytes().all(|it| it.is_ascii_hexdigit());
    name.rsplit_once("::h").filter(|(_, end)| is_hash(end)).map_or(name, |(start, _)| start)
}

/// A symbol of a perf map.
fn generated(symbol: &str) -> Option<(String, bool)> {
    let in_file = |function: &str, path: &str| {
        let is_own = path.contains('/')
            && !path.starts_with("node:")
            && !LIBRARY_FOLDERS.iter().any(|it| path.contains(it));
        let function = if function.is_empty() { "anonymous" } else { base_name(function) };
        Some((format!("{function} ({})", base_name(path)), is_own))
    };
    match symbol.split_once(':') {
        Some(("py", rest)) => {
            rest.get(1..)?.split_once(':').and_then(|(function, path)| in_file(function, path))
        }
        Some(("JS" | "LazyCompile" | "Function" | "InterpretedFunction", rest)) => {
            // The mark of its tier comes first, and its line and column last.
            let rest = rest.trim_start_matches(['~', '^', '+', '*', '\'']);
            let starts =
                [" /", " file:", " node:", " data:"].iter().filter_map(|it| rest.find(it)).min();
            let (function, place) = rest.split_at(starts.or(rest.rfind(' '))?);
            let path =
                place.trim_start().trim_end_matches(|it: char| it.is_ascii_digit() || it == ':');
            in_file(
                function,
                if path.starts_with("data:") { "data" } else { path.split('?').next()? },
            )
        }
        Some(("RegExp" | "RegExp.<" | "RegExp.>", _)) => Some(("RegExp".into(), false)),
        Some(_) => None,
        None => {
            // As in `int shop.Cart.total(java.util.List)`. A lambda's class only passes a call on.
            let method = symbol
                .split_once('(')?
                .0
                .rsplit(' ')
                .next()
                .filter(|it| it.contains('.') && !it.contains("$$Lambda"))?;
            Some((method.replace('/', "."), !starts_with_any(method, JAVA_LIBRARIES)))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_has_no_path_no_tier_and_no_pattern_and_only_the_user_s_code_is_its_own() {
        let programs = [
            ("/srv/go", Program::of(b"\xff Go buildinf:..\nmod\tgit.test/ann/shop\t(devel)")),
            (
                "/srv/rs",
                Program::of(
                    b"/rustc/1 /home/ann/.cargo/registry/src/index/regex-automata-0.4.1/src",
                ),
            ),
            ("/srv/c", Program::of(b"")),
        ];
        let namer = Namer { programs: programs.map(|(path, it)| (path.into(), it)).into() };
        let cases = [
            ("git.test/ann/shop/cart.Sum[go.shape.a/b.C] (/srv/go)", "+cart.Sum"),
            ("net/http.(*conn).serve (/srv/go)", "-http.(*conn).serve"),
            ("_ZN4shop4cart3sum17h0123456789abcdefE (/srv/rs)", "+shop::cart::sum"),
            ("<regex_automata::A as core::B>::f (/srv/rs)", "-<regex_automata::A as core::B>::f"),
            ("sum.part.0 (/srv/c)", "+sum"),
            ("malloc (/usr/lib/libc.so.6)", "-malloc"),
            ("[unknown] (/home/ann/lib/libz.so)", "-[libz.so]"),
            ("tcp_sendmsg ([kernel.kallsyms])", "-tcp_sendmsg_[k]"),
            ("JS:*get total /home/ann/my shop/a.js:3:22 (/tmp/perf-1.map)", "+get total (a.js)"),
            ("JS:~ file:///srv/node_modules/x/b.mjs:1:2 (/tmp/perf-1.map)", "-anonymous (b.mjs)"),
            ("JS:^emit node:events:4:5 (/tmp/perf-1.map)", "-emit (node:events)"),
            ("RegExp:secret|word (/tmp/perf-1.map)", "-RegExp"),
            ("py::Cart.sum:/home/ann/cart.py (/tmp/perf-1.map)", "+Cart.sum (cart.py)"),
            ("py::deepcopy:/usr/lib/python3.12/copy.py (/tmp/perf-1.map)", "-deepcopy (copy.py)"),
            ("int shop.Cart.sum(java.util.List) (/tmp/perf-1.map)", "+shop.Cart.sum"),
            ("void java.util.List.add(int) (/tmp/perf-1.map)", "-java.util.List.add"),
            ("I2C/C2I adapters (/tmp/perf-1.map)", ""),
        ];
        for (line, expected) in cases {
            let named = namer.name(&Frame::parse(&format!("\t1f {line}")).unwrap());
            let shown =
                named.map(|(name, is_own)| format!("{}{name}", if is_own { '+' } else { '-' }));
            assert_eq!(shown.unwrap_or_default(), expected);
        }
    }
}

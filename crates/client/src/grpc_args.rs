//! The flags for gRPC, and the `.proto` file that they name. No `protoc` is needed.

use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, bail, ensure};
use onecore_model::input::{decode_text, read_text};
use onecore_model::mix::{Bytes, ExpectBody, HttpRequest, Schema, Statuses};
use prost_reflect::{DescriptorPool, MethodDescriptor};
use protox::file::{ChainFileResolver, File, FileResolver, GoogleFileResolver};

use crate::http2::grpc;
use crate::request_args::HttpArgs;

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
pub struct GrpcArgs {
    /// Make this unary gRPC call over HTTP/2, with --body as JSON. Any grpc-status but 0 fails
    #[arg(long, value_name = "PACKAGE.SERVICE/METHOD")]
    pub grpc: Option<String>,
    /// The file that defines the service, up to 1MiB
    #[arg(long, value_name = "FILE")]
    pub proto: Option<PathBuf>,
    /// A folder for its imports, besides the file's own and those above that; repeatable
    #[arg(long, value_name = "DIR")]
    pub proto_path: Vec<PathBuf>,
}

impl GrpcArgs {
    /// `None` without `--grpc`.
    pub fn request(&self, http: &HttpArgs) -> anyhow::Result<Option<HttpRequest>> {
        let Some(name) = &self.grpc else {
            ensure!(*self == Self::default(), "--proto and --proto-path go with --grpc; add that");
            return Ok(None);
        };
        let file = self
            .proto
            .as_ref()
            .context("--grpc needs the service's definition; add --proto FILE")?;
        ensure!(
            http.expect_status.is_none(),
            "a gRPC call is judged by its grpc-status; leave out --expect-status"
        );
        let pool = compile(file, &self.proto_path)?;
        let method = find(&pool, name)?;
        let target = format!("/{}/{}", method.parent_service().full_name(), method.name());
        ensure!(
            !method.is_client_streaming() && !method.is_server_streaming(),
            "{} is a streaming method, which has no round trips to count; choose a unary one",
            &target[1..]
        );
        let schema = Schema {
            descriptors: Bytes(pool.encode_to_vec()),
            message: method.input().full_name().into(),
        };
        let json = http.body.as_ref().map_or(Some("{}".into()), |body| decode_text(&body.0));
        let json = json.context("with --grpc the body is JSON; save it as UTF-8")?;
        grpc::framed(&schema, json.as_bytes())?;
        let request = http.request("POST", &target, (Statuses::ok(), ExpectBody::Any))?;
        Ok(Some(HttpRequest { body: Some(Bytes(json.into())), schema: Some(schema), ..request }))
    }
}

/// As in grpcurl, a dot may stand for the slash.
fn find(pool: &DescriptorPool, name: &str) -> anyhow::Result<MethodDescriptor> {
    let full = |it: &MethodDescriptor| format!("{}/{}", it.parent_service().full_name(), it.name());
    let methods = Vec::from_iter(pool.services().flat_map(|it| Vec::from_iter(it.methods())));
    let wanted = name.trim().trim_start_matches('/').replace('/', ".");
    match methods.iter().find(|method| method.full_name() == wanted) {
        Some(method) => Ok(method.clone()),
        None if methods.is_empty() => bail!("--proto defines no service; name the file that does"),
        None => bail!(
            "--proto has no method `{name}`; choose from {}",
            Vec::from_iter(methods.iter().map(full)).join(", ")
        ),
    }
}

fn compile(file: &Path, imports: &[PathBuf]) -> anyhow::Result<DescriptorPool> {
    read_text(file, "--proto must name a .proto file")?;
    let whole = std::path::absolute(file)?;
    let above = whole.ancestors().skip(1).map(Path::to_path_buf);
    let mut resolver = ChainFileResolver::new();
    resolver.add(GoogleFileResolver::new());
    resolver
        .add(Folders { main: whole.clone(), all: imports.iter().cloned().chain(above).collect() });
    let mut compiler = protox::Compiler::with_file_resolver(resolver);
    compiler.include_imports(true).include_source_info(false);
    if let Err(error) = compiler.open_file(MAIN) {
        let remedy = if error.is_file_not_found() {
            "give its folder to --proto-path"
        } else {
            "correct it"
        };
        // Its `Debug` has the file and the line.
        let problem = format!("{error:?}").replace(MAIN, &file.display().to_string());
        return Err(anyhow!("{problem}; {remedy}"));
    }
    Ok(DescriptorPool::from_file_descriptor_set(compiler.file_descriptor_set())?)
}

/// What the compiler calls the file of `--proto`, so that no import can be taken for it.
const MAIN: &str = "(proto)";

struct Folders {
    main: PathBuf,
    all: Vec<PathBuf>,
}

impl FileResolver for Folders {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let mut paths = self.all.iter().map(|folder| folder.join(name));
        let path =
            if name == MAIN { Some(self.main.clone()) } else { paths.find(|it| it.is_file()) };
        let path = path.ok_or_else(|| protox::Error::file_not_found(name))?;
        File::from_source(name, &read_text(&path, "check the import").map_err(protox::Error::new)?)
    }
}

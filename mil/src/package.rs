//! An `.mlpackage` on disk.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use d3pack_base::{Error, Result, files};

use crate::blob::WeightFile;
use crate::limits::{self, MAX_MODEL_BYTES};
use crate::model::MAIN;
use crate::stages::{Stage, stages};
use crate::{Data, Graph, Var, decode_model, manifest, proto};

/// An opened package: its model, each function's graph, and its weight files.
pub struct Package {
    pub(crate) folder: PathBuf,
    pub(crate) model_path: PathBuf,
    model: proto::Model,
    graphs: BTreeMap<String, Graph>,
    weight_files: BTreeMap<String, WeightFile>,
}

impl Package {
    /// Reads the package in `folder`, changing nothing in it.
    pub fn open(folder: &Path) -> Result<Self> {
        let read = || {
            let model_path = manifest::model_path(folder)?;
            Self::of_model(folder, &files::read(&model_path, MAX_MODEL_BYTES)?, model_path.clone())
        };
        read().map_err(|error| error.or_hint("convert or download the package again"))
    }

    /// Each model of a pipeline, or else the only one. One that is no ML Program gives the number of its kind.
    pub(crate) fn open_stages(folder: &Path) -> Result<Vec<Result<Self, u32>>> {
        let model_path = manifest::model_path(folder)?;
        let bytes = files::read(&model_path, MAX_MODEL_BYTES)?;
        let open = |stage| match stage {
            Stage::Program(model) => Self::of_model(folder, model, model_path.clone()).map(Ok),
            Stage::Other(kind) => Ok(Err(kind)),
        };
        // Decoding says best what is wrong with a file that is no model.
        stages(&bytes).unwrap_or_else(|| vec![Stage::Program(&bytes)]).into_iter().map(open).collect()
    }

    fn of_model(folder: &Path, model: &[u8], model_path: PathBuf) -> Result<Self> {
        let name = model_path.display().to_string();
        let model = decode_model(model, &name)?;
        let functions = model.program.iter().flat_map(|program| &program.functions);
        let graphs = functions.map(|(name, function)| {
            limits::check_names(function)?;
            let graph = Graph::of_function(function);
            limits::check_axes(&graph).map(|()| (name.clone(), graph))
        });
        let graphs = graphs.collect::<Result<BTreeMap<_, _>>>().map_err(|error| error.at(&name))?;
        let mut weight_files = BTreeMap::new();
        for var in graphs.values().flat_map(|graph| &graph.vars) {
            let Some(Data::Blob { file, .. }) = &var.data else { continue };
            if !weight_files.contains_key(file) {
                let relative = file.strip_prefix("@model_path/").filter(|path| files::is_contained(path));
                let outside =
                    || Error::input(format!("`{name}` names {file:?}, which is outside the package"));
                let path = model_path.with_file_name(relative.ok_or_else(outside)?);
                weight_files.insert(file.clone(), WeightFile::open(&path)?);
            }
        }
        Ok(Self { folder: folder.to_owned(), model_path, model, graphs, weight_files })
    }

    pub fn model(&self) -> &proto::Model {
        &self.model
    }

    /// Every function's graph, by name.
    pub fn graphs(&self) -> &BTreeMap<String, Graph> {
        &self.graphs
    }

    /// The graph that runs when no function is named.
    pub fn main(&self) -> Result<&Graph> {
        let default =
            self.model.description.as_ref().map(|description| description.default_function.as_str());
        let name = default.filter(|name| !name.is_empty()).unwrap_or(MAIN);
        self.graphs.get(name).ok_or_else(|| Error::input(format!("the model has no function `{name}`")))
    }

    /// The weight files that the model refers to, by the name that it uses.
    pub fn weight_files(&self) -> &BTreeMap<String, WeightFile> {
        &self.weight_files
    }

    /// A numeric constant's elements: packed, little-endian, and as many as its type says.
    pub fn constant<'a>(&'a self, var: &'a Var) -> Result<&'a [u8]> {
        match (&var.data, &var.kind) {
            (Some(Data::Inline(bytes)), Some(_)) => Ok(bytes),
            (Some(Data::Blob { file, offset }), Some(kind)) => {
                let file = &self.weight_files[file];
                let data = file.locate(*offset, kind).map_err(|error| error.at(format!("`{}`", var.name)))?;
                Ok(&file.bytes()[data])
            }
            _ => Err(Error::input(format!("`{}` is not a numeric constant", var.name))),
        }
    }
}

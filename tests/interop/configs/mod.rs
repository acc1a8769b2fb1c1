//! Configs as their publishers ship them, over weights that have the published names and formats.

mod catalogue;
mod full_size;
mod layout;
mod published;
mod refused;
mod shrink;
mod shrunken;
mod weights;

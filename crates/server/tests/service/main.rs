//! The service over HTTP on a loopback port, with a scripted worker in the model's place.

mod access;
mod caches;
mod files;
mod folder;
mod harness;
mod jobs;
mod limits;
mod requests;
mod turns;
mod uploads;

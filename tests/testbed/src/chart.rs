//! berth, installed from its chart and run as its Deployment says.

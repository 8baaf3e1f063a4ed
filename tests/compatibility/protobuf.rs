//! The gRPC contract: each method, field and enum value keeps its name, its number and its type.

use std::path::Path;

use protox::prost_reflect::DescriptorPool;

use super::*;

fn surface(repository: &Path) -> Surface {
    let files = protox::compile(["berth/v1/hub.proto"], [repository.join("proto")]).unwrap();
    let (pool, mut surface) = (DescriptorPool::from_file_descriptor_set(files).unwrap(), Surface::new());
    for message in pool.all_messages() {
        for field in message.fields() {
            let proto = field.field_descriptor_proto();
            let oneof = field.containing_oneof().map(|oneof| oneof.name().to_owned()).unwrap_or_default();
            let shape =
                format!("{} {:?} {:?} {} {oneof}", proto.number(), proto.label(), proto.r#type(), proto.type_name());
            surface.insert(field.full_name().into(), shape);
        }
    }
    for values in pool.all_enums() {
        surface.extend(values.values().map(|value| (value.full_name().into(), value.number().to_string())));
    }
    for service in pool.services() {
        for method in service.methods() {
            let request = (method.is_client_streaming(), method.input());
            let reply = (method.is_server_streaming(), method.output());
            let [request, reply] = [request, reply]
                .map(|(streams, message)| format!("{}{}", if streams { "stream " } else { "" }, message.full_name()));
            surface.insert(method.full_name().into(), format!("{request} -> {reply}"));
        }
    }
    surface
}

#[test]
fn the_grpc_contract_holds() {
    let Some(release) = Release::find() else { return };
    assert_upgrade_steps_cover(&breaks(&surface(&release.source), &surface(Path::new(ROOT))));
}

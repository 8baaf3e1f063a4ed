# shellcheck shell=bash
# Starts etcd, the API server, the controller manager and the scheduler. The current folder is that
# cluster's own. The caller sets API to the API server's address, LOGS to a folder, and the array `enter` to a command
# that enters the cluster's network.
# shellcheck disable=SC2154

# add_user FILE USER GROUP: writes FILE.kubeconfig, with a token that the API server will accept.
add_user() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,$2,$2,$3" >>tokens.csv
  cat >"$1.kubeconfig" <<END
apiVersion: v1
kind: Config
current-context: real
clusters: [{name: real, cluster: {server: "https://$API:6443", certificate-authority: "$PWD/ca.crt"}}]
users: [{name: real, user: {token: "$token"}}]
contexts: [{name: real, context: {cluster: real, user: real}}]
END
  chmod 600 "$1.kubeconfig"
}

# create_credentials NODES
create_credentials() {
  local name n certificate=(openssl req -x509 -newkey rsa:2048 -nodes -days 1)
  "${certificate[@]}" -subj /CN=real-nodes -keyout ca.key -out ca.crt
  "${certificate[@]}" -subj /CN=kube-apiserver -keyout api.key -out api.crt -CA ca.crt -CAkey ca.key \
    -addext basicConstraints=CA:FALSE -addext "subjectAltName=IP:$API,IP:10.96.0.1,DNS:kubernetes.default.svc"
  add_user admin admin system:masters
  for name in controller-manager scheduler proxy; do add_user $name system:kube-$name system:authenticated; done
  for n in $1; do add_user "node-$n" "system:node:node-$n" system:nodes; done
} 2>"$LOGS"/credentials.log

start_api_server() {
  "${enter[@]}" etcd --data-dir etcd --unsafe-no-fsync >"$LOGS"/etcd.log 2>&1 &
  # OpenShift enables both of these admission plugins. The second one judges the owner reference of Berth's dry runs.
  "${enter[@]}" kube-apiserver \
    --enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement \
    --etcd-servers=http://127.0.0.1:2379 --advertise-address="$API" --service-cluster-ip-range=10.96.0.0/16 \
    --tls-cert-file=api.crt --tls-private-key-file=api.key --token-auth-file=tokens.csv --authorization-mode=Node,RBAC \
    --service-account-issuer=https://kubernetes.default.svc --service-account-key-file=api.key \
    --service-account-signing-key-file=api.key --kubelet-preferred-address-types=InternalIP \
    --kubelet-client-certificate=api.crt --kubelet-client-key=api.key >"$LOGS"/kube-apiserver.log 2>&1 &
}

start_controllers() {
  retry 120 kubectl --kubeconfig admin.kubeconfig get --raw /readyz
  "${enter[@]}" kube-controller-manager --kubeconfig=controller-manager.kubeconfig --leader-elect=false --secure-port=0 \
    --use-service-account-credentials --root-ca-file=ca.crt --service-account-private-key-file=api.key \
    --flex-volume-plugin-dir=/var/lib/volume-plugins >"$LOGS"/kube-controller-manager.log 2>&1 &
  "${enter[@]}" kube-scheduler --kubeconfig=scheduler.kubeconfig --leader-elect=false --secure-port=0 \
    >"$LOGS"/kube-scheduler.log 2>&1 &
}

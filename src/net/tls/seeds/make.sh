#!/bin/bash
# Writes the seeds of ../fuzz.rs into the current folder, with OpenSSL 3 and keytool.
# The keys protect nothing. The iteration counts are as low as they go, so that the fuzzer is fast.
set -euo pipefail
out=$PWD
work=$(mktemp -d)
trap 'rm -r "$work"' EXIT
cd "$work"

cat > conf <<'END'
[root]
basicConstraints = critical, CA:true, pathlen:1
keyUsage = keyCertSign, cRLSign
[middle]
basicConstraints = critical, CA:true
keyUsage = keyCertSign, cRLSign
certificatePolicies = critical, 1.2.3
nameConstraints = permitted;DNS:kafka.test, permitted;IP:10.0.0.0/255.0.0.0, permitted;dirName:dir, excluded;DNS:x.other.test
[dir]
O = a
[leaf]
subjectAltName = DNS:*.kafka.test, IP:10.0.0.1, email:a@kafka.test
keyUsage = digitalSignature
extendedKeyUsage = serverAuth
nsCertType = server
authorityKeyIdentifier = keyid, issuer:always
[ca]
default_ca = lists
[lists]
database = index
crlnumber = number
default_md = sha256
END

openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out ec.key
openssl genpkey -quiet -algorithm RSA -out rsa.key
# Takes a name, a subject, a key, and options.
issue() {
    openssl req -new -key "$3" -subj "$2" | openssl x509 -req -days 36500 -out "$1.pem" "${@:4}"
    openssl x509 -in "$1.pem" -outform DER -out "$1"
}
broker=/O=a/CN=b.kafka.test
issue root /CN=root ec.key -key ec.key -extfile conf -extensions root
issue middle /O=a/CN=middle ec.key -CA root.pem -CAkey ec.key -extfile conf -extensions middle
issue below "$broker" ec.key -CA middle.pem -CAkey ec.key -extfile conf -extensions leaf
issue leaf "$broker" ec.key -CA root.pem -CAkey ec.key -extfile conf -extensions leaf
issue old "$broker" ec.key -CA root.pem -CAkey ec.key
issue rsa /CN=rsa rsa.key -key rsa.key -extfile conf -extensions root
issue pss "$broker" ec.key -CA rsa.pem -CAkey rsa.key -sigopt rsa_padding_mode:pss
printf 'R\t491231000000Z\t250101000000Z\t01\tunknown\t/CN=gone\n' > index
echo 01 > number
openssl ca -config conf -gencrl -crldays 36500 -cert root.pem -keyfile ec.key -out list.pem
openssl crl -in list.pem -outform DER -out list

cat leaf root > "$out/plain.chain"
cat below middle root > "$out/constrained.chain"
cat old list root > "$out/version-1.chain"
cat pss rsa > "$out/pss.chain"

legacy=(-provider legacy -provider default)
store=(pkcs12 -export -inkey ec.key -in old.pem -passout pass:secret -iter 2 "${legacy[@]}")
openssl "${store[@]}" -out "$out/aes.p12"
openssl "${store[@]}" -nomac -certpbe PBE-SHA1-RC2-40 -keypbe PBE-SHA1-3DES -out "$out/legacy.p12"
openssl "${store[@]}" -nomac -certpbe NONE -keypbe NONE -certfile root.pem -out "$out/open.p12"
keytool -importkeystore -srckeystore "$out/aes.p12" -srcstorepass secret \
    -destkeystore store.jks -deststoretype JKS -deststorepass secret
keytool -importcert -noprompt -file root -keystore store.jks -storepass secret
cp store.jks "$out"
openssl crl2pkcs7 -nocrl -certfile old.pem -outform DER -out "$out/bundle.p7b"
key=(pkcs8 -topk8 -in ec.key -passout pass:secret -iter 2 "${legacy[@]}")
openssl "${key[@]}" -v1 PBE-MD5-DES -outform DER -out "$out/md5.p8"
{
    openssl x509 -in old.pem -addtrust serverAuth -addreject clientAuth
    openssl "${key[@]}" -v2 des3 -v2prf hmacWithSHA512
    openssl ec -in ec.key -aes128 -passout pass:secret
    cat list.pem
} > "$out/sections.txt"

# keytool gives a JCEKS key 10,000 iterations or more, so this one is put together here.
hex() { od -An -v -tx1 | tr -d ' \n'; }
derived=$(for half in salt SALT; do printf %ssecret $half | openssl md5 -binary; done | hex)
data=$(openssl pkcs8 -topk8 -nocrypt -in ec.key -outform DER |
    openssl enc -des-ede3-cbc -K "${derived:0:48}" -iv "${derived:48}" | hex)
cat > jceks <<END
asn1 = SEQUENCE:key
[key]
algorithm = SEQUENCE:algorithm
data = FORMAT:HEX,OCTETSTRING:$data
[algorithm]
oid = OID:1.3.6.1.4.1.42.2.19.1
parameters = SEQUENCE:parameters
[parameters]
salt = OCTETSTRING:saltSALT
iterations = INTEGER:1
END
openssl asn1parse -genconf jceks -noout -out "$out/jceks.p8"

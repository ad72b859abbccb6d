// onnxruntime-web does not give a model's metadata, so they are read from the file, a protobuf.

const METADATA_PROPS = 14; // Field numbers from onnx.proto: in ModelProto,
const [KEY, VALUE] = [1, 2]; // and in StringStringEntryProto.
const [VARINT, LENGTH_DELIMITED] = [0, 2]; // Those two messages use no other wire type.

// The [number, bytes] of each field that holds a string or a message.
function* fields(bytes) {
  let at = 0;
  const varint = () => {
    let value = 0;
    for (let scale = 1; at < bytes.length; scale *= 128) {
      value += (bytes[at] & 127) * scale;
      if (bytes[at++] < 128) break;
    }
    return value;
  };
  while (at < bytes.length) {
    const [tag, value] = [varint(), varint()];
    if (tag % 8 === LENGTH_DELIMITED) yield [tag >> 3, bytes.subarray(at, (at += value))];
    else if (tag % 8 !== VARINT) throw new Error("not an ONNX model");
  }
}

/** The text of one metadata entry of an ONNX file, or undefined. */
export function readMetadata(bytes, key) {
  const decoder = new TextDecoder();
  for (const [number, content] of fields(bytes)) {
    if (number !== METADATA_PROPS) continue;
    const entry = new Map(fields(content));
    if (decoder.decode(entry.get(KEY)) === key) return decoder.decode(entry.get(VALUE));
  }
}

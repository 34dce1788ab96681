/** A sentence from the broker, which puts commands between backticks. */
import React from 'react';

export function Prose({ text, className }: { text: string; className?: string }): React.ReactElement {
  const parts = text.split(/`([^`]+)`/);
  return <p className={className}>{parts.map((part, index) => (index % 2 ? <code key={index}>{part}</code> : part))}</p>;
}
